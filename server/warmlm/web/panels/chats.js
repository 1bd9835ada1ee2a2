// The list of chats, with its search.

import { chat, open, removeChat, rename, runningIn } from "../chat/chat.js";
import { Thread } from "../chat/thread.js";
import { focusBox } from "../composer/composer.js";
import { byId, create, fromTemplate, Rows, setName, setText } from "../dom.js";
import { chatIds } from "../storage/archive.js";
import { uncoverChat } from "./panels.js";

const DAY_MS = 24 * 60 * 60 * 1000;
const PERIODS = [
  { name: "Today", days: 1 },
  { name: "Yesterday", days: 2 },
  { name: "Last 7 days", days: 7 },
  { name: "Older", days: Infinity },
];

function go(id) {
  open(id);
  uncoverChat();
  focusBox();
}

function chatView(id) {
  const element = fromTemplate("chat");
  const [link, renaming, removing] = element.children;
  link.href = `#${id}`;
  link.addEventListener("click", (event) => {
    if (event.metaKey || event.ctrlKey || event.shiftKey) return;
    event.preventDefault();
    go(id);
  });
  renaming.addEventListener("click", () => {
    const title = prompt("The chat's name", link.textContent);
    if (title !== null) rename(id, title.trim());
  });
  removing.addEventListener("click", () => {
    if (!confirm(`Delete the chat "${link.textContent}"?`)) return;
    removeChat(id);
    byId("search").focus();
  });

  function show({ title }) {
    setText(link, title);
    link.title = title;
    link.setAttribute("aria-current", id === chat.id);
    element.classList.toggle("writing", Boolean(runningIn(id)));
    setName(renaming, `Rename ${title}`);
    setName(removing, `Delete ${title}`);
  }

  return { element, show };
}

function periodView(period) {
  return { element: create("li", { className: "period", textContent: period }), show() {} };
}

const rows = new Rows(byId("chat-list"), (key) => (typeof key === "string" ? chatView(key) : periodView(key.name)));

function periodOf({ turns }) {
  const days = (new Date().setHours(24, 0, 0, 0) - turns.at(-1).at) / DAY_MS;
  return PERIODS.find((period) => days <= period.days);
}

function mentions({ title, turns }, words) {
  const text = [title, ...turns.flatMap((turn) => [turn.text, ...turn.replies.map(({ content }) => content)])]
    .join("\n")
    .toLowerCase();
  return words.every((word) => text.includes(word));
}

export function showChats() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const found = chatIds()
    .map((id) => [id, new Thread(id)])
    .filter(([, thread]) => thread.turns.length && (!words.length || mentions(thread, words)))
    .sort(([, a], [, b]) => b.turns.at(-1).at - a.turns.at(-1).at);
  rows.show(found.flatMap(([id, thread]) => [[periodOf(thread)], [id, thread]]));
  setText(byId("no-chats"), found.length ? "" : words.length ? "No chat has these words." : "No chats yet.");
}

byId("search").addEventListener("input", showChats);
byId("new-chat").addEventListener("click", () => go(""));
