// New turns: a message with its replies, and each way to get another version of one.

import { announce } from "../dom.js";
import { put, recordsOf } from "../storage/archive.js";
import { newId, record } from "../storage/records.js";
import { remember } from "../storage/remembered.js";
import { answer, newReply, UNNOTED } from "./answer.js";
import { before, chat, leaveGap, open, openEdits, running, show, shownPath } from "./chat.js";
import { messagesOf } from "./messages.js";
import { Thread } from "./thread.js";

function newTurn(id, earlier, { text, files, setup, replies }) {
  // A turn must come after its parent, even if the clock has been put back.
  const at = recordsOf(id).reduce((latest, each) => Math.max(latest, (each.at ?? 0) + 1), Date.now());
  return record("turn", { chat: id, parent: earlier.at(-1)?.id ?? "", at, text, files, setup, replies });
}

function display(turn) {
  put([turn]);
  show(turn);
}

const spoken = ({ model, state, content, problem }) =>
  `${model}: ${state === "stopped" ? "Stopped." : `${content} ${problem}`}`;

// Has the model write a new turn's replies in the given lanes.
async function run(earlier, turn, fields, lanes = [...turn.replies.keys()]) {
  const job = { controller: new AbortController(), turn: turn.id, isDeleted: false };
  running.set(turn.chat, job);
  display(turn);

  function write(n) {
    const messages = messagesOf([...earlier, turn], n, turn.setup.options.system);
    const request = { lane: turn.setup.lanes[n], messages, fields, signal: job.controller.signal };
    return answer(turn.replies[n], request, (reply) => {
      turn = { ...turn, replies: turn.replies.with(n, reply) };
      if (!job.isDeleted) put([turn], { growing: true });
    });
  }

  const failures = await Promise.all(lanes.map(write));
  running.delete(turn.chat);
  if (!job.isDeleted) put([turn]);
  if (turn.chat === chat.id) announce(lanes.map((n) => spoken(turn.replies[n])).join(" "));
  return { turn, failures };
}

function ask(id, earlier, message, { setup, fields }) {
  const replies = setup.lanes.map((lane) => newReply(lane, fields));
  return run(earlier, newTurn(id, earlier, { ...message, setup, replies }), fields);
}

export function send(message, request) {
  const id = chat.id || newId();
  remember(`setup:${id}`, request.setup);
  const outcome = ask(id, shownPath(), message, request);
  if (!chat.id) open(id, { replace: true });
  return outcome;
}

export const isBlank = ({ content, thought }) => !content && !thought;

export const edit = (turn, message, request) => ask(turn.chat, before(turn), message, request);

const versionOf = (turn, n, reply, setup = turn.setup) =>
  newTurn(turn.chat, before(turn), { ...turn, setup, replies: turn.replies.with(n, reply) });

// For a version that has nothing of its own, unless another tab may be writing it.
function supersede(turn) {
  const isInUse = new Thread(turn.chat).after(turn.id).length || openEdits(turn).length;
  if (!isInUse && turn.replies.every(({ state }) => state !== "running")) leaveGap(turn);
}

export function regenerate(turn, n, { setup, fields }) {
  const lanes = turn.setup.lanes.with(n, setup.lanes[n] ?? turn.setup.lanes[n]);
  run(before(turn), versionOf(turn, n, newReply(lanes[n], fields), { ...setup, lanes }), fields, [n]);
  if (isBlank(turn.replies[n])) supersede(turn);
}

// The reply's own model goes on from its last word.
export function carryOn(turn, n, { setup, fields }) {
  const reply = { ...turn.replies[n], ...UNNOTED, state: "running" };
  const version = versionOf(turn, n, reply, { ...setup, lanes: turn.setup.lanes });
  run(before(turn), version, { ...fields, continue_final_message: true }, [n]);
  supersede(turn);
}

export function reword(turn, n, content) {
  display(versionOf(turn, n, { ...turn.replies[n], ...UNNOTED, content, state: "edited" }));
}
