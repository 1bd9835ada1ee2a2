// One reply, from its request to its last word.

import { events, Failure } from "../server/requests.js";
import { statusOf } from "../server/watch.js";
import * as notes from "./notes.js";

// An adapter's own name has no space.
export const NO_ADAPTER = "no adapter";

// The adapter is named as it is now, since the model's default may change.
function adapterName({ model, adapter }) {
  const adapters = statusOf(model)?.adapters ?? [];
  const names = adapter
    ? [adapter].filter((name) => name !== NO_ADAPTER)
    : adapters.filter((each) => each.default).map(({ name }) => name);
  return names.join(" + ") || (adapters.length ? NO_ADAPTER : "");
}

export const UNNOTED = { problem: "", advice: "", facts: "" };

export function newReply(lane, fields) {
  const whose = { model: lane.model, adapter: adapterName(lane) };
  return { ...whose, ...UNNOTED, content: "", thought: "", state: "running", isJson: Boolean(fields.response_format) };
}

function bodyOf({ model, adapter }, messages, fields) {
  return {
    ...fields,
    model,
    adapter: adapter === NO_ADAPTER ? [] : adapter || null,
    messages,
    stream: true,
    stream_options: { include_usage: true },
  };
}

// Writes on from what `reply` has. `update` gets each state of it. Returns the failure, if there was one.
export async function answer(reply, { lane, messages, fields, signal }, update) {
  const change = (changed) => update((reply = { ...reply, ...changed }));
  const relaxed = [];
  const end = (state, [problem, advice] = ["", ""]) =>
    change({ state, problem: [...relaxed, problem].join(" ").trim(), advice });
  let [finish, tokens, thinkingSince] = [null, 0, 0];
  try {
    for await (const chunk of events("v1/chat/completions", bodyOf(lane, await messages, fields), signal)) {
      const [choice] = chunk.choices;
      const { content, reasoning_content: thought } = choice?.delta ?? {};
      relaxed.push(...(chunk.relaxed ?? []).map(notes.ofRelaxation));
      if (thought) change({ thought: reply.thought + thought, thoughtMs: Date.now() - (thinkingSince ||= Date.now()) });
      if (content) change({ content: reply.content + content });
      if (choice?.finish_reason) finish = choice;
      if (!chunk.usage) continue;
      tokens = chunk.usage.completion_tokens;
      change({ facts: notes.factsOf(chunk, statusOf(lane.model)?.context) });
    }
    if (!finish) throw new Failure({ code: "cut" });
  } catch (error) {
    if (!finish) {
      end(...(signal.aborted ? ["stopped"] : ["failed", notes.ofFailure(error)]));
      return signal.aborted ? null : error;
    }
  }
  if (finish.finish_reason === "length")
    end("short", notes.ofShortfall(finish.finish_cause, tokens >= fields.max_tokens));
  else end("done", reply.content.trim() ? undefined : notes.NO_ANSWER);
  return null;
}
