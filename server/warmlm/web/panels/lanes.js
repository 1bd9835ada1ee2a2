// The choice of model and adapter: one lane, or two side by side.

import { NO_ADAPTER } from "../chat/answer.js";
import { changeSetup, currentSetup } from "../chat/setup.js";
import { byId, fromTemplate, Rows, setOptions } from "../dom.js";
import { chatModels, statusOf, watch } from "../server/watch.js";

const adaptersOf = (model) => statusOf(model)?.adapters ?? [];

// A choice that has gone is shown as such, and never swapped for another.
function offer(select, entries, chosen, absent) {
  const isThere = entries.some(([, value]) => value === chosen);
  setOptions(select, isThere ? entries : [...entries, [absent, chosen]], chosen);
}

function laneView(place) {
  const element = fromTemplate("lane");
  const [model, adapter] = element.querySelectorAll("select");
  const choose = (lane) => changeSetup({ lanes: currentSetup().lanes.with(place, lane) });
  model.addEventListener("change", () => choose({ model: model.value, adapter: "" }));
  adapter.addEventListener("change", () => choose({ model: model.value, adapter: adapter.value }));
  model.setAttribute("aria-label", place ? "Second model" : "Model");
  adapter.setAttribute("aria-label", place ? "Second adapter" : "Adapter");

  function show(lane) {
    const gone = (name) => (watch.state ? `${name} (gone)` : name);
    offer(
      model,
      chatModels().map(({ name }) => [name, name]),
      lane.model,
      lane.model ? gone(lane.model) : "No model",
    );
    const adapters = adaptersOf(lane.model);
    const usual = adapters.filter((each) => each.default).map(({ name }) => name);
    const plain = usual.length && !adapters[0].fused ? [[NO_ADAPTER, NO_ADAPTER]] : [];
    const entries = [
      [usual.length ? `default (${usual})` : NO_ADAPTER, ""],
      ...plain,
      ...adapters.map(({ name }) => [name, name]),
    ];
    offer(adapter, entries, lane.adapter, lane.adapter === NO_ADAPTER ? NO_ADAPTER : gone(lane.adapter));
    adapter.hidden = !adapters.length && !lane.adapter;
  }

  return { element, show };
}

const rows = new Rows(byId("lanes"), laneView);

export function showLanes() {
  const { lanes } = currentSetup();
  rows.show(lanes.entries());
  byId("compare").setAttribute("aria-pressed", lanes.length > 1);
}

// The second lane starts as something worth comparing with.
function rival({ model, adapter }) {
  const other = adaptersOf(model).find((each) => each.name !== adapter && !each.default);
  if (other || adapter) return { model, adapter: other?.name ?? "" };
  return {
    model: chatModels().find(({ name, state }) => name !== model && state === "ready")?.name ?? model,
    adapter: "",
  };
}

byId("compare").addEventListener("click", () => {
  const [first, second] = currentSetup().lanes;
  changeSetup({ lanes: second ? [first] : [first, rival(first)] });
});
