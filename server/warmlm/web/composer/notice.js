// The line above the message box, which says why something did not happen.

import { chat } from "../chat/chat.js";
import { byId } from "../dom.js";
import { explained, isOfTheLink } from "../server/advice.js";
import { chatModels, watch } from "../server/watch.js";

let shown = null;

export function notify(error) {
  shown = error;
  byId("notice").textContent = error ? explained(error) : "";
}

// Returns whether the action went ahead.
export function trying(action) {
  notify(null);
  try {
    action();
    return true;
  } catch (error) {
    notify(error);
    return false;
  }
}

watch.addEventListener("state", () => shown?.code === "no_model" && chatModels().length && notify(null));
for (const event of ["open", "setup"]) chat.addEventListener(event, () => notify(null));
watch.addEventListener(
  "back",
  () => shown && (isOfTheLink(shown) || shown.code === "model_unavailable") && notify(null),
);
