// The message box, with its draft, and Send and Stop.

import { chat, leaveGap, removeChat, runningIn, shownPath, stop } from "../chat/chat.js";
import { changeSetup } from "../chat/setup.js";
import { isBlank, send } from "../chat/writing.js";
import { byId, setUsable } from "../dom.js";
import { currentRequest } from "../panels/options.js";
import { watch } from "../server/watch.js";
import { eraseFiles } from "../storage/archive.js";
import { draftOf } from "../storage/records.js";
import { forget, recall, remember } from "../storage/remembered.js";
import { attach, attachmentList } from "./attachments.js";
import { notify, trying } from "./notice.js";

const box = byId("message");
// Without a keyboard there is no Shift+Enter, and focusing the box would cover the reply with keys.
const byTouch = matchMedia("(hover: none) and (pointer: coarse)");
let attaching = 0;
let isDraftKept = true;

const draft = (id = chat.id) => draftOf(recall(`draft:${id}`));

export const isEmpty = ({ text, files }) => !text.trim() && !files.length;
export const focusBox = () => byTouch.matches || box.focus();

// An input method's Enter only confirms a word, and Safari tells that by 229 alone.
export const isSendKey = (event) =>
  event.key === "Enter" &&
  !event.shiftKey &&
  !event.isComposing &&
  event.keyCode !== 229 &&
  (!byTouch.matches || event.metaKey || event.ctrlKey);

export function fitToText(area) {
  if (CSS.supports("field-sizing", "content")) return;
  area.style.height = "auto";
  area.style.height = `${area.scrollHeight}px`;
}

const showFiles = attachmentList(byId("attachments"), (file) => {
  setDraft({ files: draft().files.filter(({ id }) => id !== file.id) });
  eraseFiles([file]);
  focusBox();
});

function setDraft(change, id = chat.id) {
  const changed = { ...draft(id), ...change };
  isDraftKept = true;
  if (changed.text || changed.files.length) isDraftKept = remember(`draft:${id}`, changed);
  else forget(`draft:${id}`);
  showDraft();
}

export function showDraft() {
  const { text, files } = draft();
  if (box.value !== text) box.value = text;
  fitToText(box);
  showFiles(files);
  showButtons();
}

// Each has a place of its own, so that a second click never lands on the other.
export function showButtons() {
  byId("stop").hidden = !runningIn();
  setUsable(byId("send"), !runningIn() && !attaching && !isEmpty(draft()));
}

// A message that got no word of reply goes back into the box, where it can be put right.
function takeBack({ turn, failures }) {
  if (!failures.every(Boolean) || !turn.replies.every(isBlank) || turn.chat !== chat.id || !isEmpty(draft())) return;
  leaveGap(turn);
  if (!shownPath().length && isEmpty(draft(""))) {
    removeChat(turn.chat);
    changeSetup(turn.setup);
  }
  setDraft({ text: turn.text, files: turn.files });
  notify(failures[0]);
}

function submit() {
  const message = draft();
  if (runningIn() || attaching || isEmpty(message)) return;
  if (!watch.state)
    return notify(watch.failure ?? new Error("The server has not answered yet. Try again in a moment."));
  trying(() => {
    const request = currentRequest();
    setDraft({ text: "", files: [] });
    send(message, request).then(takeBack);
    showButtons();
  });
}

async function addFiles(files) {
  const { id } = chat;
  notify(null);
  attaching += 1;
  showButtons();
  for (const file of files)
    await attach(file).then((added) => setDraft({ files: [...draft(id).files, added] }, id), notify);
  attaching -= 1;
  showButtons();
  focusBox();
}

box.addEventListener("input", () => setDraft({ text: box.value }));
box.addEventListener("keydown", (event) => {
  if (!isSendKey(event)) return;
  event.preventDefault();
  if (!event.repeat) submit();
});
byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  submit();
  focusBox();
});
byId("stop").addEventListener("click", () => {
  stop();
  focusBox();
});
// A click beside the text, as on a button that has just gone, leaves the focus in the box.
byId("entry").addEventListener("mousedown", (event) => {
  if (event.target === box) return;
  event.preventDefault();
  focusBox();
});
byId("attach").addEventListener("click", () => byId("attach-files").click());
byId("attach-files").addEventListener("change", ({ target }) => {
  addFiles([...target.files]);
  target.value = "";
});
addEventListener("paste", (event) => {
  const { files, types } = event.clipboardData;
  // Office programs offer a picture of the copied text as well.
  if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
  event.preventDefault();
  addFiles([...files]);
});
for (const name of ["dragover", "dragleave", "drop"]) {
  addEventListener(name, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    byId("entry").classList.toggle("dropping", name === "dragover");
    if (name === "drop") addFiles([...event.dataTransfer.files]);
  });
}
addEventListener("beforeunload", (event) => isDraftKept || event.preventDefault());
