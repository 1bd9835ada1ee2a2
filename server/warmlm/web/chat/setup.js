// The open chat's models and options. A new chat starts with those that were set last.

import { chatModels } from "../server/watch.js";
import { isSetup } from "../storage/records.js";
import { recall, remember } from "../storage/remembered.js";
import { chat, shownPath } from "./chat.js";

const PLAIN = { lanes: [{ model: "", adapter: "" }], options: {} };

export function currentSetup() {
  const setup = [recall(`setup:${chat.id}`), shownPath().at(-1)?.setup, recall("setup:"), PLAIN].find(isSetup);
  const models = chatModels();
  const usual = (models.find(({ state }) => state === "ready") ?? models[0])?.name ?? "";
  // A chat that has begun keeps its model, even one that has gone, until another is chosen.
  const stands = ({ model }) => model && (chat.id || !models.length || models.some(({ name }) => name === model));
  return { ...setup, lanes: setup.lanes.map((lane) => (stands(lane) ? lane : { model: usual, adapter: "" })) };
}

export function changeSetup(change) {
  const setup = { ...currentSetup(), ...change };
  for (const id of new Set([chat.id, ""])) remember(`setup:${id}`, setup);
  chat.dispatchEvent(new Event("setup"));
}
