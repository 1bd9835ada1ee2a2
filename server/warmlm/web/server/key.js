// The API key, which is kept until the tab is closed.

import { byId } from "../dom.js";
import { recallInTab, rememberInTab } from "../storage/remembered.js";

const dialog = byId("key-dialog");
const field = byId("key");
let asking = null;

const fitsAHeader = (text) => typeof text === "string" && /^[!-~]+$/.test(text);

export const key = () => (fitsAHeader(recallInTab("key")) ? recallInTab("key") : "");

function prompt(notice) {
  byId("key-notice").textContent = notice;
  field.value = "";
  field.focus();
}

// Settles when it is worth trying again.
export function replaceKey(refused) {
  if (refused !== key()) return Promise.resolve();
  return (asking ??= new Promise((resolve) => {
    dialog.onclose = () => {
      asking = null;
      resolve();
    };
    dialog.showModal();
    prompt(refused && "That key is wrong. Enter the one that the server was started with.");
  }));
}

dialog.addEventListener("cancel", (event) => event.preventDefault());
dialog.addEventListener("submit", (event) => {
  event.preventDefault();
  const text = field.value.trim();
  if (!fitsAHeader(text)) {
    return prompt("A key has only Latin letters, digits and signs, and no spaces. Check your keyboard's layout.");
  }
  rememberInTab("key", text);
  dialog.close();
});
