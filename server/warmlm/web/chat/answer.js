// One reply, from its request to its last word.

import { explain } from "../server/advice.js";
import { events, Failure } from "../server/requests.js";
import { statusOf } from "../server/watch.js";

// An adapter's own name has no space.
export const NO_ADAPTER = "no adapter";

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

// The adapter is named as it is now, since the model's default may change.
function adapterName({ model, adapter }) {
  const adapters = statusOf(model)?.adapters ?? [];
  const names = adapter
    ? [adapter].filter((name) => name !== NO_ADAPTER)
    : adapters.filter((each) => each.default).map(({ name }) => name);
  return names.join(" + ") || (adapters.length ? NO_ADAPTER : "");
}

export function newReply(lane, fields) {
  const empty = { content: "", thought: "", problem: "", advice: "", facts: "" };
  return {
    ...empty,
    model: lane.model,
    adapter: adapterName(lane),
    state: "running",
    isJson: Boolean(fields.response_format),
  };
}

function factsOf({ usage, timings }, context) {
  const wait = timings.first_token_ms;
  return [
    `${usage.completion_tokens.toLocaleString()} tokens`,
    timings.decode_tokens_per_second &&
      `${timings.decode_tokens_per_second.toFixed(timings.decode_tokens_per_second < 10 ? 1 : 0)} tokens/s`,
    `first in ${wait < 1000 ? `${Math.round(wait)} ms` : `${(wait / 1000).toFixed(1)} s`}`,
    context && `${Math.ceil((100 * usage.total_tokens) / context)}% of the context`,
  ]
    .filter(Boolean)
    .join(" · ");
}

function shortfall({ finish_reason: reason, finish_cause: cause }, tokens, most) {
  if (reason !== "length") return null;
  if (cause) return CAUSES[cause] ?? [`The reply was ended early (${cause}).`, ""];
  if (most && tokens >= most)
    return ["The reply was cut short by Max tokens.", "Raise that in Options, and regenerate it."];
  return [
    "The reply was cut short: the context is full, or the server limits a reply's length.",
    "Delete earlier messages, or start a new chat.",
  ];
}

// `update` gets each change to the reply. Returns the failure, if there was one.
export async function answer(lane, messages, fields, signal, update) {
  const grown = { content: "", thought: "" };
  let [finish, tokens, thinkingSince, problems] = [null, 0, 0, []];
  const end = (state, last) =>
    update({ state, problem: [...problems, last?.[0] ?? ""].join(" ").trim(), advice: last?.[1] ?? "" });
  try {
    const adapter = lane.adapter === NO_ADAPTER ? [] : lane.adapter || null;
    const body = {
      ...fields,
      model: lane.model,
      adapter,
      messages: await messages,
      stream: true,
      stream_options: { include_usage: true },
    };
    for await (const chunk of events("v1/chat/completions", body, signal)) {
      const [choice] = chunk.choices;
      const { content = "", reasoning_content: thought = "" } = choice?.delta ?? {};
      problems.push(
        ...(chunk.relaxed ?? []).map(({ keyword, path }) => `The schema's "${keyword}" at ${path} was not enforced.`),
      );
      if (thought) grown.thoughtMs = Date.now() - (thinkingSince ||= Date.now());
      if (content || thought)
        update(Object.assign(grown, { content: grown.content + content, thought: grown.thought + thought }));
      if (choice?.finish_reason) finish = choice;
      if (chunk.usage) tokens = chunk.usage.completion_tokens;
      if (chunk.usage) update({ facts: factsOf(chunk, statusOf(lane.model)?.context) });
    }
    if (!finish) throw new Failure({ code: "cut" });
  } catch (error) {
    if (!finish) {
      end(signal.aborted ? "stopped" : "failed", signal.aborted ? null : (BREAKS[error.code] ?? explain(error)));
      return signal.aborted ? null : error;
    }
  }
  const blank = grown.content.trim() ? null : ["The model gave no answer.", "Regenerate it, or put it another way."];
  end("done", shortfall(finish, tokens, fields.max_tokens) ?? blank);
  return null;
}
