// The open chat, and all that can be done to it. The address names it. Its event is "open".

import { answer, newReply } from "./answer.js";
import { erase, eraseFiles, put, recordsOf } from "../storage/archive.js";
import { announce } from "../dom.js";
import { messagesOf } from "./messages.js";
import { draftOf, newId, record } from "../storage/records.js";
import { forget, recall, remember } from "../storage/remembered.js";
import { Thread } from "./thread.js";

// A new chat's id is "" until its first message.
export const chat = Object.assign(new EventTarget(), { id: location.hash.slice(1) });

// By chat, the turn that this tab is writing. It goes on while another chat is open.
const running = new Map();

export const runningIn = (id = chat.id) => running.get(id);
export const stop = (id = chat.id) => running.get(id)?.controller.abort();
export const shownPath = (thread = new Thread(chat.id)) => thread.path(recall(`shown:${chat.id}`));

export function open(id, { replace = false } = {}) {
  if (location.hash.slice(1) !== id)
    history[replace ? "replaceState" : "pushState"](null, "", id ? `#${id}` : location.pathname + location.search);
  chat.id = id;
  chat.dispatchEvent(new Event("open"));
}

export function show(turn) {
  remember(`shown:${turn.chat}`, turn.id);
  chat.dispatchEvent(new Event("version"));
}

function newTurn(id, earlier, { text, files }, setup, replies) {
  // A turn must come after its parent, even if the clock has been put back.
  const at = recordsOf(id).reduce((latest, each) => Math.max(latest, (each.at ?? 0) + 1), Date.now());
  return record("turn", { chat: id, parent: earlier.at(-1)?.id ?? "", at, text, files, setup, replies });
}

// Answers a message after the `earlier` turns, in each lane that has no reply `kept`.
async function run(id, earlier, message, { setup, fields }, kept = []) {
  const replies = (kept.length ? kept : setup.lanes).map((_, n) => kept[n] ?? newReply(setup.lanes[n], fields));
  let turn = newTurn(id, earlier, message, setup, replies);
  const controller = new AbortController();
  const job = { controller, turn: turn.id, isDeleted: false };
  running.set(id, job);
  put([turn]);
  show(turn);
  const failures = await Promise.all(
    replies.map((_, n) => {
      if (kept[n]) return null;
      return answer(
        setup.lanes[n],
        messagesOf([...earlier, turn], n, setup.options.system),
        fields,
        controller.signal,
        (change) => {
          turn = { ...turn, replies: turn.replies.with(n, { ...turn.replies[n], ...change }) };
          if (!job.isDeleted) put([turn], { growing: true });
        },
      );
    }),
  );
  running.delete(id);
  if (!job.isDeleted) put([turn]);
  const said = turn.replies.map(
    ({ model, state, content, problem }) => `${model}: ${state === "stopped" ? "Stopped." : `${content} ${problem}`}`,
  );
  if (id === chat.id) announce(said.filter((_, n) => !kept[n]).join(" "));
  return { turn, failures };
}

export function send(message, request) {
  const earlier = shownPath();
  const id = chat.id || newId();
  remember(`setup:${id}`, request.setup);
  const outcome = run(id, earlier, message, request);
  if (!chat.id) open(id, { replace: true });
  return outcome;
}

const before = (turn) =>
  shownPath().slice(
    0,
    shownPath().findIndex(({ id }) => id === turn.id),
  );

export const isBlank = ({ content, thought }) => !content && !thought;

export const edit = (turn, message, request) => run(turn.chat, before(turn), message, request);

export function regenerate(turn, lane, { setup, fields }) {
  const lanes = turn.replies.map((_, n) => setup.lanes[n] ?? turn.setup.lanes[n] ?? setup.lanes[0]);
  const isLast = !new Thread(turn.chat).after(turn.id).length;
  run(turn.chat, before(turn), turn, { setup: { ...setup, lanes }, fields }, turn.replies.with(lane, null));
  // A version that has nothing of its own is not worth keeping.
  if (isLast && isBlank(turn.replies[lane]) && turn.replies[lane].state !== "running") leaveGap(turn);
}

// A version in which a reply has the user's words.
export function reword(turn, lane, content) {
  const reply = { ...turn.replies[lane], content, state: "done", problem: "", advice: "", facts: "edited by you" };
  const version = newTurn(turn.chat, before(turn), turn, turn.setup, turn.replies.with(lane, reply));
  put([version]);
  show(version);
}

export const leaveGap = ({ id, chat, parent, at }) => put([record("gap", { id, chat, parent, at })]);

export function removeTurn(turn) {
  const [follower] = shownPath().slice(before(turn).length + 1);
  if (follower) show(shownPath().at(-1));
  leaveGap(turn);
  eraseFiles(turn.files);
}

export const rename = (id, text) => put([record("title", { id: `${id}:title`, chat: id, text })]);

export function removeChat(id) {
  if (running.has(id)) running.get(id).isDeleted = true;
  stop(id);
  const records = recordsOf(id);
  const files = [...records, draftOf(recall(`draft:${id}`))].flatMap((each) => each.files ?? []);
  for (const name of ["draft", "setup", "shown"]) forget(`${name}:${id}`);
  const edits = records.flatMap((each) => ["", ":0", ":1"].map((part) => `edit:${each.id}${part}`));
  edits.filter(recall).forEach(forget);
  erase(records);
  eraseFiles(files);
  if (id === chat.id) open("", { replace: true });
}

addEventListener("hashchange", () => open(location.hash.slice(1)));
