// Shows a text as Markdown, which the server parses. While it cannot, the text is shown plain.

import { isOfTheLink } from "../server/advice.js";
import { ask } from "../server/requests.js";
import { watch } from "../server/watch.js";
import { patch } from "./nodes.js";

const LEAST_PAUSE_MS = 60;
const MOST_PAUSE_MS = 1000;
// The parser competes with the model for a core, so it rests this many times as long as it works.
const REST = 4;
const PLAIN_AFTER_MS = 700;
const PATIENCE_SECONDS = 30;
// What follows can still change a growing text's last block, or join that to the one before.
const OPEN_BLOCKS = 2;
const MOST_KEPT = 200;
const RUN_ON = ["p", "ul", "ol", "li", "blockquote", "pre"];

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// The nodes, and after them text that has not been parsed, which may begin in the middle of a word.
function withPlain(nodes, text) {
  const [tag, attributes, children] = Array.isArray(nodes.at(-1)) ? nodes.at(-1) : [];
  if (!text.trim()) return nodes;
  if (!RUN_ON.includes(tag)) return [...nodes, ["span", { class: "plain" }, [text]]];
  return nodes.with(-1, [tag, attributes, withPlain(children, text)]);
}

// One request at a time leaves the browser's few connections to replies. The newest goes first.
const waiting = [];
const failed = new Set();
// The blocks of finished texts, so that a chat which is opened again is never seen plain.
const kept = new Map();
let isAsking = false;

async function parse(text) {
  if (isAsking) await new Promise((resolve) => waiting.push(resolve));
  isAsking = true;
  try {
    return await ask("page/markdown", { method: "POST", body: { text }, seconds: PATIENCE_SECONDS });
  } finally {
    isAsking = waiting.length > 0;
    waiting.pop()?.();
  }
}

function keep(text, blocks) {
  kept.set(text, blocks);
  if (kept.size > MOST_KEPT) kept.delete(kept.keys().next().value);
}

export class MarkdownView {
  #element;
  #wanted = { text: "", isGrowing: false };
  #shown = this.#wanted;
  // The start of a growing text, which is not parsed again until it has ended.
  #settled = { text: "", nodes: [] };
  #parsed = this.#settled;
  #isBusy = false;

  constructor(element) {
    this.#element = element;
  }

  show(raw, isGrowing) {
    const text = raw.replace(/\r\n?/g, "\n");
    if (text === this.#wanted.text && isGrowing === this.#wanted.isGrowing) return;
    this.#wanted = { text, isGrowing };
    if (!isGrowing && !this.#parsed.text && !kept.has(text)) this.#showPlain();
    this.catchUp();
  }

  async catchUp() {
    if (this.#isBusy) return;
    this.#isBusy = true;
    while (this.#shown !== this.#wanted) {
      const started = performance.now();
      const late = setInterval(() => this.#showPlain(), PLAIN_AFTER_MS);
      this.#element.dataset.pending = "";
      const failure = await this.#render(this.#wanted).catch((error) => error);
      clearInterval(late);
      if (failure) {
        this.#showPlain();
        if (isOfTheLink(failure)) failed.add(this);
        break;
      }
      // What has been shown plain must not vanish until its turn comes.
      if (performance.now() - started > PLAIN_AFTER_MS) this.#showPlain();
      if (this.#wanted.isGrowing)
        await pause(Math.min(MOST_PAUSE_MS, Math.max(LEAST_PAUSE_MS, REST * (performance.now() - started))));
    }
    delete this.#element.dataset.pending;
    this.#isBusy = false;
  }

  async #render(wanted) {
    const start =
      wanted.isGrowing && wanted.text.startsWith(this.#settled.text) ? this.#settled : { text: "", nodes: [] };
    const rest = wanted.text.slice(start.text.length);
    const blocks = rest.trim() ? (kept.get(rest) ?? (await parse(rest))) : [];
    if (!wanted.isGrowing) keep(rest, blocks);
    const nodes = [...start.nodes, ...blocks.map(([, node]) => node)];
    if (blocks.length > OPEN_BLOCKS) {
      const lines = rest.split("\n", blocks.at(-OPEN_BLOCKS)[0]);
      this.#settled = { text: `${start.text}${lines.join("\n")}\n`, nodes: nodes.slice(0, -OPEN_BLOCKS) };
    }
    patch(this.#element, nodes);
    [this.#shown, this.#parsed] = [wanted, { text: wanted.text, nodes }];
  }

  #showPlain() {
    const { text } = this.#wanted;
    const start = text.startsWith(this.#parsed.text) ? this.#parsed : { text: "", nodes: [] };
    patch(this.#element, withPlain(start.nodes, text.slice(start.text.trimEnd().length)));
  }
}

watch.addEventListener("state", () => {
  if (watch.failure) return;
  const views = [...failed];
  failed.clear();
  for (const view of views) view.catchUp();
});
