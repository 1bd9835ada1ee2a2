// The panels. In a wide window they stand beside the chat; in a narrow one, one takes its place.

import { byId } from "../dom.js";
import { recall, remember } from "../storage/remembered.js";

// As in layout.css.
const wide = matchMedia("(min-width: 64rem)");
const buttons = [...document.querySelectorAll("header [aria-controls]")];
const panelOf = (button) => button.getAttribute("aria-controls");
let shown;

function show(panels) {
  shown = panels;
  for (const button of buttons) {
    const isOpen = shown.includes(panelOf(button));
    byId(panelOf(button)).hidden = !isOpen;
    button.setAttribute("aria-expanded", isOpen);
  }
  document.body.classList.toggle("covered", !wide.matches && shown.length > 0);
}

function restore() {
  const kept = recall("panels");
  show(!wide.matches ? [] : Array.isArray(kept) ? kept : ["chats", "pool"]);
}

function toggle(panel) {
  // Options and the pool share the right side.
  const staying = shown.filter((each) => wide.matches && (each === "chats") !== (panel === "chats"));
  show(shown.includes(panel) ? staying : [...staying, panel]);
  if (wide.matches) remember("panels", shown);
  if (shown.includes(panel)) byId(panel).focus();
}

export const reveal = (panel) => shown.includes(panel) || toggle(panel);

// Returns whether a panel was in the way.
export function uncoverChat() {
  const wasCovered = document.body.classList.contains("covered");
  if (wasCovered) show([]);
  return wasCovered;
}

for (const button of buttons) button.addEventListener("click", () => toggle(panelOf(button)));
wide.addEventListener("change", restore);
restore();
