// IndexedDB, as promises. Files have a store of their own, so that they are read only when needed.

import { VERSION } from "./records.js";
import { SITE } from "./remembered.js";

const STORES = ["records", "files"];
let opening = null;

function open() {
  return (opening ??= new Promise((resolve, reject) => {
    const request = indexedDB.open(SITE, VERSION);
    request.onupgradeneeded = () => STORES.forEach((name) => request.result.createObjectStore(name, { keyPath: "id" }));
    request.onerror = () => reject(request.error);
    request.onsuccess = () => {
      // A later version of the page must be able to upgrade it, and a user to clear it.
      request.result.onversionchange = request.result.onclose = () => {
        request.result.close();
        opening = null;
      };
      resolve(request.result);
    };
  }));
}

async function run(store, mode, act) {
  const transaction = (await open()).transaction(store, mode);
  const request = act(transaction.objectStore(store));
  // Or else a write would wait for this page, which may be closing.
  transaction.commit();
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

const storeOf = ({ kind }) => (kind === "file" ? "files" : "records");

export const readAll = (store) => run(store, "readonly", (each) => each.getAll());
export const readFile = (id) => run("files", "readonly", (each) => each.get(id));
export const write = (record) => run(storeOf(record), "readwrite", (each) => each.put(record));
export const erase = (record) => run(storeOf(record), "readwrite", (each) => each.delete(record.id));
