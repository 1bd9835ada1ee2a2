// Every chat: in memory, in the database, and in step with other tabs. Its event is "change".

import * as database from "./database.js";
import { isReadable } from "./records.js";
import { SITE } from "./remembered.js";

const SAVE_MS = 400;

const tabs = new BroadcastChannel(SITE);
const chats = new Map();
// What the database does not have yet. It stays here for as long as writing fails.
const unsaved = new Map();
const writing = new Set();
let saving = null;

// `unreadable` counts records that are damaged or of a later version. They are left as they are.
export const archive = Object.assign(new EventTarget(), { failure: null, unreadable: 0 });

const changed = (growing = false) => archive.dispatchEvent(new CustomEvent("change", { detail: { growing } }));

export const chatIds = () => [...chats.keys()];
export const recordsOf = (chat) => [...(chats.get(chat)?.values() ?? [])];

function hold(record) {
  if (record.kind === "file") return;
  if (!chats.has(record.chat)) chats.set(record.chat, new Map());
  chats.get(record.chat).set(record.id, record);
}

function drop({ chat, id }) {
  unsaved.delete(id);
  chats.get(chat)?.delete(id);
}

function noteRecovery() {
  if (!archive.failure || unsaved.size) return;
  archive.failure = null;
  changed();
}

async function write(record) {
  writing.add(record);
  try {
    await database.write(record);
    if (unsaved.get(record.id) === record) unsaved.delete(record.id);
    noteRecovery();
  } catch (error) {
    archive.failure = error ?? new Error("The write was broken off.");
    changed();
  }
  writing.delete(record);
}

function save() {
  clearTimeout(saving);
  saving = null;
  const waiting = [...unsaved.values()].filter((record) => !writing.has(record));
  if (waiting.length) tabs.postMessage({ put: waiting.filter(({ kind }) => kind !== "file") });
  return Promise.all(waiting.map(write));
}

// A reply that is `growing` is written only now and then.
export function put(records, { growing = false } = {}) {
  for (const record of records) {
    unsaved.set(record.id, record);
    hold(record);
  }
  changed(growing);
  if (!growing) return save();
  saving ??= setTimeout(save, SAVE_MS);
}

export async function erase(records) {
  records.forEach(drop);
  tabs.postMessage({ erased: records });
  changed();
  await Promise.allSettled(records.map(database.erase));
  // There may be room now.
  await save();
  noteRecovery();
}

// Those that no turn has any more.
export function eraseFiles(files) {
  const used = new Set(
    chatIds()
      .flatMap(recordsOf)
      .flatMap((turn) => turn.files?.map(({ id }) => id) ?? []),
  );
  return erase(files.filter(({ id }) => !used.has(id)).map(({ id }) => ({ id, kind: "file" })));
}

export async function fileData({ id, name }) {
  const file = unsaved.get(id) ?? (await database.readFile(id).catch(() => null));
  if (!isReadable(file))
    throw new Error(`${name} is no longer in this browser. Remove it from its message, and attach it again.`);
  return file.data;
}

// With what is unreadable, and what is unsaved.
export async function everything() {
  const stored = await Promise.all(["records", "files"].map((store) => database.readAll(store).catch(() => [])));
  const all = [...stored.flat(), ...chatIds().flatMap(recordsOf), ...unsaved.values()];
  return [...new Map(all.map((record) => [record.id, record])).values()];
}

export async function load() {
  try {
    for (const record of await database.readAll("records")) {
      if (!isReadable(record)) archive.unreadable += 1;
      else if (!chats.get(record.chat)?.has(record.id)) hold(record);
    }
  } catch (error) {
    archive.failure = error;
  }
  changed();
}

tabs.onmessage = ({ data }) => {
  data.put?.filter(isReadable).forEach(hold);
  data.erased?.forEach(drop);
  changed();
};
addEventListener("pagehide", save);
addEventListener("beforeunload", (event) => {
  if (archive.failure && unsaved.size) event.preventDefault();
  save();
});
