// Pulling a model. A pull runs only while somebody follows it, so a reloaded page takes it up again.

import { announce, byId, fromTemplate, Rows, setName, setText, size } from "../dom.js";
import { explain, isOfTheLink } from "../server/advice.js";
import { ask, events, Failure } from "../server/requests.js";
import { watch } from "../server/watch.js";
import { recallInTab, rememberInTab } from "../storage/remembered.js";

// By name: a `controller` while it runs, its latest `progress`, and then its `outcome` or `error`.
const pulls = new Map();

function describe({ progress, outcome, error }) {
  if (error)
    return isOfTheLink(error)
      ? `${explain(error)[0]} The pull resumes when the server is back, or if you pull again.`
      : error.message;
  if (outcome) return outcome;
  if (!progress?.total_bytes) return "Looking for it…";
  return `${progress.file}: ${size(progress.done_bytes)} of ${size(progress.total_bytes)}`;
}

function pullView(name) {
  const element = fromTemplate("pull");
  const [title, button, bar, text] = element.children;
  setText(title, name);
  bar.setAttribute("aria-label", `Pull of ${name}`);
  button.addEventListener("click", () => {
    pulls.get(name).controller?.abort();
    pulls.delete(name);
    show();
    byId("pull-name").focus();
  });

  function showPull(pull) {
    const action = pull.controller ? "Cancel" : "Dismiss";
    setText(button, action);
    setName(button, `${action} the pull of ${name}`);
    setText(text, describe(pull));
    text.className = pull.error ? "error" : "quiet";
    bar.hidden = !pull.controller;
    if (pull.progress?.total_bytes) bar.value = pull.progress.done_bytes / pull.progress.total_bytes;
    else bar.removeAttribute("value");
  }

  return { element, show: showPull };
}

const rows = new Rows(byId("pulls"), pullView);
const isUnfinished = ({ controller, error }) => controller || (error && isOfTheLink(error));

function show() {
  rows.show(pulls);
  rememberInTab(
    "pulls",
    [...pulls.keys()].filter((name) => isUnfinished(pulls.get(name))),
  );
}

async function pull(name) {
  if (pulls.get(name)?.controller) return;
  const own = { controller: new AbortController() };
  pulls.set(name, own);
  show();
  try {
    for await (own.progress of events("admin/pulls", { model: name }, own.controller.signal)) {
      own.heardAt = Date.now();
      show();
    }
    if (own.progress?.stage !== "done") throw new Failure({ code: "cut" });
    own.outcome = own.progress.model
      ? `Done. It is served as ${own.progress.model}.`
      : "Done. It is an adapter or a draft model, for a model's settings to name.";
  } catch (error) {
    own.error = error;
    // The name may only need correcting.
    if (!isOfTheLink(error)) byId("pull-name").value ||= name;
  }
  own.controller = null;
  if (pulls.get(name) === own) announce(`${name}: ${describe(own)}`);
  show();
}

// A proxy that buffers holds the progress back, so that is asked for.
async function askForProgress() {
  const quiet = [...pulls].filter(([, { controller, heardAt }]) => controller && !(Date.now() - heardAt < 2000));
  if (!quiet.length) return;
  const listed = await ask("admin/pulls", { seconds: 5 }).catch(() => ({ pulls: [] }));
  for (const [name, own] of quiet) {
    const found = listed.pulls.find((each) => name.toLowerCase().includes(each.name.toLowerCase()));
    if (found && own.progress?.stage !== "done") own.progress = found;
  }
  show();
}

byId("pull-form").addEventListener("submit", (event) => {
  event.preventDefault();
  const name = byId("pull-name").value.trim();
  byId("pull-name").value = "";
  if (name) pull(name);
});
watch.addEventListener("state", () => {
  const isForbidden = watch.state?.changes_allowed === false;
  [byId("pull-form").hidden, byId("no-pulls").hidden] = [isForbidden, !isForbidden];
  if (!watch.failure) askForProgress();
});
watch.addEventListener("back", () => pulls.forEach((own, name) => isUnfinished(own) && pull(name)));
[recallInTab("pulls")]
  .flat()
  .filter((name) => typeof name === "string")
  .forEach(pull);
