// One conversation, with its own model and adapter.

import { fromTemplate, setOptions } from "./dom.js";
import { chunks } from "./server.js";

const NEAR_THE_END = 60;

export class Pane {
  element = fromTemplate("pane");
  #model = this.element.querySelector(".model");
  #adapter = this.element.querySelector(".adapter");
  #log = this.element.querySelector(".log");
  #models = [];
  #messages = [];

  constructor() {
    this.#model.addEventListener("change", () => this.#offerAdapters());
  }

  offer(models) {
    this.#models = models;
    setOptions(this.#model, models.map(({ name }) => [name, name]));
    this.#offerAdapters();
  }

  clear() {
    this.#messages = [];
    this.#log.replaceChildren();
  }

  // Returns false if it was refused, or failed.
  async send(text, system, options, signal) {
    const history = this.#messages;
    const said = { role: "user", content: text };
    const answer = { role: "assistant", content: "", reasoning_content: "" };
    const question = Object.assign(document.createElement("article"), { className: "user", textContent: text });
    const view = fromTemplate("reply");
    const note = view.querySelector(".note");
    this.#log.append(question, view);
    this.#log.scrollTop = this.#log.scrollHeight;
    note.textContent = "Waiting for the model…";
    const body = {
      ...options,
      model: this.#model.value,
      adapter: JSON.parse(this.#adapter.value || "null"),
      messages: [...system, ...history, said],
      stream: true,
      stream_options: { include_usage: true },
    };
    const notes = [];
    try {
      for await (const chunk of chunks(body, signal)) {
        this.#follow(() => grow(view, answer, chunk.choices[0]?.delta ?? {}));
        notes.push(...notesOn(chunk));
      }
    } catch (error) {
      if (!signal.aborted) {
        Object.assign(note, { className: "error note", textContent: error.message });
        return false;
      }
      notes.push("stopped");
    }
    this.#follow(() => (note.textContent = notes.join(" · ")));
    history.push(said, answer);
    return true;
  }

  #offerAdapters() {
    const adapters = this.#models.find(({ name }) => name === this.#model.value)?.adapters ?? [];
    const usual = adapters.filter((each) => each.default).map(({ name }) => name);
    const plain = usual.length && !adapters[0].fused ? [["none", "[]"]] : [];
    const named = adapters.map(({ name }) => [name, JSON.stringify(name)]);
    setOptions(this.#adapter, [[usual.length ? `default (${usual})` : "none", "null"], ...plain, ...named]);
    this.#adapter.disabled = !adapters.length;
  }

  // Scrolls along with a change, unless the reader has scrolled back.
  #follow(change) {
    const log = this.#log;
    const wasAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < NEAR_THE_END;
    change();
    if (wasAtEnd) log.scrollTop = log.scrollHeight;
  }
}

function grow(view, answer, { content = "", reasoning_content: thought = "" }) {
  if (!content && !thought) return;
  answer.content += content;
  answer.reasoning_content += thought;
  view.querySelector("details").hidden = !answer.reasoning_content;
  if (thought) view.querySelector(".thought").append(thought);
  if (content) view.querySelector(".text").append(content);
  view.querySelector(".note").textContent = "";
}

function* notesOn({ choices, relaxed = [], usage, timings }) {
  for (const { keyword, path } of relaxed) yield `${keyword} at ${path} is not enforced`;
  if (choices[0]?.finish_reason === "length") yield "cut short";
  if (!usage) return;
  yield `${usage.completion_tokens} tokens`;
  yield `${Math.round(timings.decode_tokens_per_second)} tokens/s`;
  yield `first in ${Math.round(timings.first_token_ms)} ms`;
}
