// What is drawn when.

import { chat } from "./chat/chat.js";
import { focusBox, showButtons, showDraft } from "./composer/composer.js";
import "./gestures.js";
import "./panels/backup.js";
import { showChats } from "./panels/chats.js";
import { showLanes } from "./panels/lanes.js";
import { showOptions } from "./panels/options.js";
import "./panels/pool.js";
import "./panels/pulls.js";
import "./panels/theme.js";
import { keepWatching, watch } from "./server/watch.js";
import { archive, load } from "./storage/archive.js";
import { showTranscript } from "./transcript/transcript.js";

const GROWTH_MS = 40;
let growth = null;

const drawing =
  (...parts) =>
  () =>
    parts.forEach((part) => part());
const drawAll = drawing(showTranscript, showChats, showLanes, showOptions, showDraft);

function drawGrowth() {
  growth = null;
  showTranscript();
}

await load();
archive.addEventListener("change", ({ detail }) => {
  if (detail.growing) growth ??= setTimeout(drawGrowth, GROWTH_MS);
  else drawing(showTranscript, showChats, showButtons)();
});
for (const event of ["open", "version"]) chat.addEventListener(event, drawAll);
chat.addEventListener("setup", drawing(showLanes, showOptions));
watch.addEventListener("state", drawing(showLanes, showTranscript));
drawAll();
document.body.inert = false;
focusBox();
keepWatching();
