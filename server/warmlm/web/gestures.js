// The keys and clicks that mean the same all over the page.

import { runningIn, stop } from "./chat/chat.js";
import { focusBox } from "./composer/composer.js";
import { byId } from "./dom.js";
import { reveal, uncoverChat } from "./panels/panels.js";

function guardClick(event) {
  const button = event.target.closest("button");
  // By its second click, a double click may be on another button, or on one that means the opposite.
  const isSecond = event.detail > 1 && !button?.closest(".versions, header");
  if (!button || !(isSecond || button.getAttribute("aria-disabled") === "true")) return;
  event.preventDefault();
  event.stopPropagation();
}

function escape() {
  if (!uncoverChat()) {
    if (!runningIn()) return;
    stop();
  }
  focusBox();
}

function search() {
  reveal("chats");
  byId("search").select();
}

function actionOf({ key, ctrlKey, metaKey, shiftKey }) {
  if (key === "Escape") return escape;
  // On a Mac, Ctrl+K deletes the rest of a line.
  if (!(navigator.platform.startsWith("Mac") ? metaKey : ctrlKey)) return null;
  if (key.toLowerCase() === "o" && shiftKey) return () => byId("new-chat").click();
  return key === "k" ? search : null;
}

byId("back").addEventListener("click", escape);
addEventListener("click", guardClick, { capture: true });
addEventListener("keydown", (event) => {
  const action = !event.isComposing && !event.defaultPrevented && !byId("key-dialog").open && actionOf(event);
  if (!action) return;
  event.preventDefault();
  action();
});
