// The open chat, which the address names, and changes to what is stored. Its event is "open".

import { erase, eraseFiles, put, recordsOf } from "../storage/archive.js";
import { draftOf, record } from "../storage/records.js";
import { forget, recall, remember } from "../storage/remembered.js";
import { Thread } from "./thread.js";

// A new chat's id is "" until its first message.
export const chat = Object.assign(new EventTarget(), { id: location.hash.slice(1) });

// By chat, the turn that this tab is writing. It goes on while another chat is open.
export const running = new Map();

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

export function before({ id }) {
  const path = shownPath();
  const place = path.findIndex((turn) => turn.id === id);
  return path.slice(0, place);
}

// The names under which edits of a turn's message and replies are remembered.
export const openEdits = ({ id }) => ["", ":0", ":1"].map((part) => `edit:${id}${part}`).filter(recall);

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
  records.flatMap(openEdits).forEach(forget);
  erase(records);
  eraseFiles(files);
  if (id === chat.id) open("", { replace: true });
}

addEventListener("hashchange", () => open(location.hash.slice(1)));
