// Pictures and text files: reading them, and showing them in a message.

import { fromTemplate, Rows, setName } from "../dom.js";
import { fileData, put } from "../storage/archive.js";
import { record } from "../storage/records.js";

const MOST_BYTES = { picture: 32 * 2 ** 20, text: 2 * 2 ** 20 };
const PICTURE_NAME = /\.(png|jpe?g|webp|gif|avif|hei[cf]|bmp|tiff?)$/i;

function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), {
      onload: () => resolve(reader.result),
      onerror: () => reject(reader.error),
    });
    reader.readAsDataURL(file);
  });
}

async function textOf(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.subarray(0, 2).join()] ?? "utf-8";
  const text = new TextDecoder(encoding, { fatal: true }).decode(bytes);
  if (text.includes("\0") || text.startsWith("%PDF-")) throw new TypeError();
  return text.replaceAll("\r\n", "\n").replace(/\n$/, "");
}

// Stores the file, and returns what a message keeps of it.
export async function attach(file) {
  const { name } = file;
  const type = PICTURE_NAME.test(name) || /^image\/(?!svg)/.test(file.type) ? "picture" : "text";
  if (file.size > MOST_BYTES[type])
    throw new Error(`${name} is too large. A picture may have 32 MiB, and a text file 2 MiB.`);
  if (!file.size) throw new Error(`${name} is empty.`);
  const data = await (type === "picture" ? dataUrl(file) : textOf(file)).catch(() => {
    throw new Error(`${name} cannot be attached: it is neither a picture nor text in UTF-8 or UTF-16.`);
  });
  const stored = record("file", { data });
  await put([stored]);
  return { id: stored.id, name, type };
}

// With `remove`, each has a button that calls it.
export function attachmentList(list, remove) {
  const rows = new Rows(list, () => {
    const element = fromTemplate("attachment");
    const [picture, label, button] = element.children;
    button.hidden = !remove;
    // A browser cannot show every kind that the server reads.
    picture.onload = () => ([picture.hidden, label.hidden] = [false, true]);

    function show(file) {
      if (button.onclick) return;
      button.onclick = () => remove(file);
      label.textContent = picture.alt = picture.title = file.name;
      setName(button, `Remove ${file.name}`);
      const load = (data) => data.startsWith("data:") && (picture.src = data);
      if (file.type === "picture") fileData(file).then(load, () => (label.textContent += " (lost)"));
    }

    return { element, show };
  });
  return (files) => rows.show(files.map((file) => [file.id, file]));
}
