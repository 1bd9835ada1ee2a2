// Asks the server for its state every second. Events: "state", and "back" after an outage.

import { ask } from "./requests.js";

const EVERY_MS = 1000;
const PATIENCE_SECONDS = 5;

export const watch = Object.assign(new EventTarget(), { state: null, failure: null });

export const chatModels = () => watch.state?.models.filter(({ use }) => (use ?? "chat") === "chat") ?? [];

export const statusOf = (model) => chatModels().find(({ name }) => name === model);

export async function keepWatching() {
  if (!document.hidden || !watch.state) {
    const wasAway = watch.failure;
    try {
      Object.assign(watch, { state: await ask("admin/models", { seconds: PATIENCE_SECONDS }), failure: null });
    } catch (error) {
      watch.failure = error;
    }
    watch.dispatchEvent(new Event("state"));
    if (wasAway && !watch.failure) watch.dispatchEvent(new Event("back"));
  }
  setTimeout(keepWatching, EVERY_MS);
}
