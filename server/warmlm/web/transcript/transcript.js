// The open chat's turns. It scrolls along as they grow, unless the reader has scrolled back.

import { chat, runningIn, shownPath } from "../chat/chat.js";
import { Thread } from "../chat/thread.js";
import { byId, Rows, setText } from "../dom.js";
import { chatModels, watch } from "../server/watch.js";
import { TurnView } from "./turn.js";

const NEAR_THE_END = 8;

const log = byId("log");
const rows = new Rows(byId("turns"), (id) => new TurnView(id));
let [isFollowing, lastTop, lastRun] = [true, 0, null];

const isAtEnd = () => log.scrollHeight - log.scrollTop - log.clientHeight < NEAR_THE_END;

function follow(should = isFollowing) {
  isFollowing = should;
  if (should) log.scrollTop = log.scrollHeight;
  lastTop = log.scrollTop;
  byId("latest").hidden = should || isAtEnd();
}

export function showTranscript() {
  const thread = new Thread(chat.id);
  const path = shownPath(thread);
  rows.show(path.map((turn) => [turn.id, { turn, versions: thread.versionsOf(turn), isLast: turn === path.at(-1) }]));
  byId("welcome").hidden = path.length > 0;
  const hasNone = watch.state && !chatModels().length;
  setText(
    byId("welcome-text"),
    hasNone ? "There is no model to chat with yet. Pull one in Pool." : "Ask anything. Chats are kept in this browser.",
  );
  setText(document.querySelector("title"), path.length ? `${thread.title} · warmlm` : "warmlm");
  if (runningIn() && runningIn() !== lastRun) follow(true);
  lastRun = runningIn();
}

log.addEventListener("scroll", () => {
  // Growth alone also leaves the end, so only a move upwards counts as leaving it.
  isFollowing = isAtEnd() || (isFollowing && log.scrollTop >= lastTop);
  lastTop = log.scrollTop;
  byId("latest").hidden = isFollowing;
});
// Whoever unfolds or changes something wants to stay there.
log.addEventListener("click", ({ target }) => {
  if (target.closest("summary, .versions, [data-part=edit]") && !runningIn()) isFollowing = false;
});
const growth = new ResizeObserver(() => follow());
for (const element of [log, byId("turns")]) growth.observe(element);
byId("latest").addEventListener("click", () => {
  follow(true);
  log.focus();
});
chat.addEventListener("open", () => follow(true));
