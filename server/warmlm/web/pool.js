// The pool's memory and models, and the plot of its throughput.

import { byId, fromTemplate } from "./dom.js";
import { call } from "./server.js";

const POINTS = 60;
const LEAST_PEAK = 10;

const size = (bytes) => (bytes < 1e9 ? `${Math.round(bytes / 1e6)} MB` : `${(bytes / 1e9).toFixed(1)} GB`);

export class PoolView {
  #rows = new Map();
  #rates = Array(POINTS).fill(0);
  #last = null;

  show({ memory, models }) {
    byId("budgets").replaceChildren(...Object.entries(memory).map(budget));
    for (const [name, row] of this.#rows) {
      if (!models.some((model) => model.name === name)) this.#rows.delete(name) && row.remove();
    }
    models.forEach((model) => this.#showModel(model));
    this.#plot(models.reduce((sum, model) => sum + model.generated_tokens, 0));
  }

  // A row lasts, so that a click on its button is not lost to a refresh.
  #showModel(model) {
    if (!this.#rows.has(model.name)) {
      this.#rows.set(model.name, byId("models").appendChild(fromTemplate("model")));
    }
    const row = this.#rows.get(model.name);
    const facts = [
      model.engine && `${model.engine} on ${model.device}`,
      model.quantization,
      model.memory_bytes && size(model.memory_bytes),
      model.running && `${model.running} running`,
      model.queued && `${model.queued} waiting`,
    ];
    const action = ["unloaded", "failed"].includes(model.state) ? "Load" : "Unload";
    const texts = { ".name": model.name, ".state": model.state, ".facts": facts.filter(Boolean).join(" · ") };
    for (const [part, text] of Object.entries({ ...texts, ".error": model.error ?? "", button: action })) {
      const element = row.querySelector(part);
      if (element.textContent !== text) element.textContent = text;
    }
    row.dataset.state = model.state;
    row.querySelector("button").onclick = () => act(model.name, action.toLowerCase());
  }

  #plot(tokens) {
    const now = performance.now() / 1000;
    const rate = this.#last ? Math.max(0, tokens - this.#last.tokens) / (now - this.#last.now) : 0;
    this.#last = { tokens, now };
    this.#rates = [...this.#rates.slice(1), rate];
    const peak = Math.max(...this.#rates);
    const points = this.#rates.map((each, x) => `${x},${99 - (95 * each) / Math.max(LEAST_PEAK, peak)}`).join(" ");
    byId("plot").querySelector("polyline").setAttribute("points", points);
    byId("plot").querySelector("polygon").setAttribute("points", `0,100 ${points} ${POINTS - 1},100`);
    byId("rate").textContent = `${Math.round(rate)} tokens/s`;
    byId("peak").textContent = `peak ${Math.round(peak)}`;
  }
}

function budget([kind, { used_bytes: used, budget_bytes: total }]) {
  const view = fromTemplate("budget");
  view.querySelector("span").textContent = `${size(used)} of ${size(total)} (${kind})`;
  Object.assign(view.querySelector("meter"), { max: total, value: used });
  return view;
}

async function act(name, action) {
  byId("pool-notice").textContent = "";
  try {
    await call(`admin/models/${encodeURIComponent(name)}/${action}`, { method: "POST" });
  } catch (error) {
    byId("pool-notice").textContent = error.message;
  }
}
