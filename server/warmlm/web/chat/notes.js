// What is said under a reply. A problem is what happened, and what to do next.

import { listed } from "../dom.js";
import { explain } from "../server/advice.js";

const CAUSES = {
  repetition: [
    "The reply was ended because it kept repeating itself.",
    "Regenerate it, or raise the repetition penalty in Options.",
  ],
  grammar_too_complex: [
    "The reply was ended because the schema became too complex to follow.",
    "Simplify it in Options.",
  ],
  not_a_number: ["The model's output was not numbers.", "Try it without its adapter."],
};

// A reply keeps its note, so that must still be true when the server is back.
const BREAKS = {
  unreachable: ["The server could not be reached.", "Regenerate the reply once it is running."],
  cut: ["The connection broke before the end.", "Regenerate the reply, or go on from here."],
};

export const NO_ANSWER = ["The model gave no answer.", "Regenerate it, or put it another way."];

export const ofFailure = (error) => BREAKS[error.code] ?? explain(error);

export const ofRelaxation = ({ keyword, path }) => `The schema's "${keyword}" at ${path} was not enforced.`;

export function ofShortfall(cause, isAtMaxTokens) {
  if (cause) return CAUSES[cause] ?? [`The reply was ended early (${cause}).`, ""];
  if (isAtMaxTokens) return ["The reply was cut short by Max tokens.", "Raise that in Options."];
  return [
    "The reply was cut short: the context is full, or the server limits a reply's length.",
    "Delete earlier messages, or start a new chat.",
  ];
}

export function factsOf({ usage, timings }, context) {
  const { first_token_ms: wait, decode_tokens_per_second: rate } = timings;
  return listed([
    `${usage.completion_tokens.toLocaleString()} ${usage.completion_tokens === 1 ? "token" : "tokens"}`,
    rate && `${rate.toFixed(rate < 10 ? 1 : 0)} tokens/s`,
    `first in ${wait < 1000 ? `${Math.round(wait)} ms` : `${(wait / 1000).toFixed(1)} s`}`,
    context && `${Math.ceil((100 * usage.total_tokens) / context)}% of the context`,
  ]);
}
