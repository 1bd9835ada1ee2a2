// The pool's memory and models.

import { byId, fromTemplate, listed, Rows, setName, setText, setUsable, size } from "../dom.js";
import { explained } from "../server/advice.js";
import { ask } from "../server/requests.js";
import { watch } from "../server/watch.js";
import { plot } from "./plot.js";

async function act(name, action) {
  setText(byId("pool-notice"), "");
  await ask(`admin/models/${encodeURIComponent(name)}/${action}`, { method: "POST" }).catch((error) => {
    setText(byId("pool-notice"), `${name} was not ${action}ed. ${explained(error)}`);
  });
}

function modelView(name) {
  const element = fromTemplate("model");
  const part = (selector) => element.querySelector(selector);
  setText(part(".name"), name);

  // Of a server that does not answer, nothing is known.
  function show(model) {
    const state = watch.failure ? "unknown" : model.state;
    const facts = [
      model.engine && `${model.engine} on ${model.device}`,
      model.quantization,
      model.memory_bytes && size(model.memory_bytes),
      model.running && `${model.running} running`,
      model.queued && `${model.queued} waiting`,
    ];
    const action = ["unloaded", "failed"].includes(model.state) ? "Load" : "Unload";
    setText(part(".state"), (element.dataset.state = state));
    setText(part(".facts"), watch.failure ? "" : listed(facts));
    setText(part(".error"), (!watch.failure && model.error) || "");
    setText(part("button"), action);
    setName(part("button"), `${action} ${name}`);
    setUsable(part("button"), !watch.failure);
    part("button").onclick = () => act(name, action.toLowerCase());
  }

  return { element, show };
}

function budgetView(kind) {
  const element = fromTemplate("budget");

  function show({ used_bytes: used, budget_bytes: total }) {
    setText(element.querySelector("span"), `${size(used)} of ${size(total)} (${kind})`);
    Object.assign(element.querySelector("meter"), { max: total, value: used });
  }

  return { element, show };
}

const models = new Rows(byId("models"), modelView);
const budgets = new Rows(byId("budgets"), budgetView);

watch.addEventListener("state", () => {
  const { state, failure } = watch;
  const all = state?.models ?? [];
  for (const id of ["outage", "pool-outage"]) setText(byId(id), failure ? explained(failure) : "");
  budgets.show(failure ? [] : Object.entries(state.memory));
  models.show(all.map((model) => [model.name, model]));
  // A name made by copy or create reports the figures of its base.
  plot(failure ? null : all.filter(({ base }) => !base).reduce((sum, model) => sum + model.generated_tokens, 0));
});
watch.addEventListener("back", () => setText(byId("pool-notice"), ""));
