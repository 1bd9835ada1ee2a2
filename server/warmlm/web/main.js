// The composer, and the refreshing of everything else.

import { byId } from "./dom.js";
import { Pane } from "./pane.js";
import { PoolView } from "./pool.js";
import { call } from "./server.js";

const REFRESH_MS = 1000;

const panes = [new Pane(), new Pane()];
const pool = new PoolView();
let running = null;

function options() {
  const number = (id) => (byId(id).value === "" ? null : byId(id).valueAsNumber);
  const schema = byId("schema").value.trim();
  return {
    temperature: number("temperature"),
    max_tokens: number("max-tokens"),
    enable_thinking: JSON.parse(byId("thinking").value || "null"),
    response_format: schema ? { type: "json_schema", json_schema: { schema: JSON.parse(schema) } } : null,
  };
}

function setRunning(controller) {
  running = controller;
  byId("send").hidden = Boolean(running);
  byId("stop").hidden = !running;
}

async function send() {
  const text = byId("message").value;
  if (running || !text.trim()) return;
  let chosen;
  try {
    chosen = options();
  } catch (error) {
    byId("notice").textContent = `The schema is not JSON: ${error.message}`;
    return;
  }
  byId("notice").textContent = byId("message").value = "";
  const system = byId("system").value.trim() ? [{ role: "system", content: byId("system").value }] : [];
  setRunning(new AbortController());
  const shown = panes.filter((pane) => !pane.element.hidden);
  const answered = await Promise.all(shown.map((pane) => pane.send(text, system, chosen, running.signal)));
  setRunning(null);
  if (!answered.includes(true)) byId("message").value ||= text;
}

async function refresh() {
  if (byId("key-dialog").open) return setTimeout(refresh, REFRESH_MS / 5);
  try {
    const state = await (await call("admin/models")).json();
    const chatting = state.models.filter(({ use }) => (use ?? "chat") === "chat");
    pool.show(state);
    panes.forEach((pane) => pane.offer(chatting));
  } catch {
    byId("rate").textContent = byId("key-dialog").open ? "" : "no answer from the server";
  }
  setTimeout(refresh, REFRESH_MS);
}

function layOut() {
  panes[1].element.hidden = !byId("compare").checked;
}

byId("panes").append(...panes.map((pane) => pane.element));
byId("compare").addEventListener("change", layOut);
byId("stop").addEventListener("click", () => running?.abort());
byId("clear").addEventListener("click", () => {
  running?.abort();
  panes.forEach((pane) => pane.clear());
});
byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  send();
});
byId("message").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("composer").requestSubmit();
});
layOut();
refresh();
