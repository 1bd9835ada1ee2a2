// Chats to and from a file, and the warning that they are not being kept.

import { byId, create, setText } from "../dom.js";
import { archive, everything, put } from "../storage/archive.js";
import { isReadable, VERSION } from "../storage/records.js";

const FORMAT = "warmlm chats";

async function download() {
  const text = JSON.stringify({ format: FORMAT, version: VERSION, records: await everything() });
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  create("a", { href, download: `warmlm-chats-${new Date().toISOString().slice(0, 10)}.json` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// It only adds. What is here already stays as it is.
async function restore(file) {
  const saved = await new Response(file).json().catch(() => null);
  if (saved?.format !== FORMAT || !Array.isArray(saved.records)) return `${file.name} is not a file of exported chats.`;
  if (saved.version !== VERSION) return `${file.name} is from a later version of warmlm. Upgrade to import it.`;
  const known = new Set((await everything()).filter(isReadable).map(({ id }) => id));
  const readable = saved.records.filter(isReadable);
  const fresh = readable.filter(({ id }) => !known.has(id));
  await put(fresh);
  const damaged = saved.records.length - readable.length;
  const messages = fresh.filter(({ kind }) => kind === "turn").length;
  return `Messages imported: ${messages}.${damaged ? ` Damaged, and left out: ${damaged}.` : ""}`;
}

function warning({ name }) {
  if (name === "QuotaExceededError")
    return "The browser's storage is full, so the latest messages are only in this tab. Delete some chats, or export them.";
  if (name === "VersionError")
    return "A later version of warmlm has stored your chats. They are untouched, but new ones are only in this tab: upgrade, or export them.";
  return "The browser is not storing chats, so they are only in this tab. Allow this site to store data, or export them.";
}

archive.addEventListener("change", () => {
  byId("unsaved").hidden = !archive.failure;
  setText(byId("unsaved").firstElementChild, archive.failure ? warning(archive.failure) : "");
  setText(
    byId("unreadable"),
    archive.unreadable
      ? `Stored messages that cannot be read: ${archive.unreadable}. Export keeps them as they are.`
      : "",
  );
});
for (const button of document.querySelectorAll(".export")) button.addEventListener("click", download);
byId("import").addEventListener("click", () => byId("import-file").click());
byId("import-file").addEventListener("change", async ({ target }) => {
  if (target.files.length) setText(byId("import-notice"), await restore(target.files[0]));
  target.value = "";
});
