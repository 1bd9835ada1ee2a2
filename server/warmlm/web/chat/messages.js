// The turns on the screen, as the model gets them.

import { fileData } from "../storage/archive.js";

export function fenced(text, language = "") {
  const fence = "`".repeat((text.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length + 1), 3));
  return `${fence}${language}\n${text}\n${fence}`;
}

async function contentOf({ text, files }) {
  const pictures = [];
  const texts = [];
  for (const file of files) {
    const data = await fileData(file);
    if (file.type === "picture") pictures.push({ type: "image_url", image_url: { url: data } });
    else texts.push(`${file.name}:\n${fenced(data)}`);
  }
  const whole = [...texts, text].filter(Boolean).join("\n\n");
  return pictures.length ? [...pictures, ...(whole ? [{ type: "text", text: whole }] : [])] : whole;
}

// A turn with one reply belongs to both lanes.
export async function messagesOf(turns, lane, system) {
  const messages = system?.trim() ? [{ role: "system", content: system }] : [];
  for (const turn of turns) {
    messages.push({ role: "user", content: await contentOf(turn) });
    const { content, thought } = turn.replies[lane] ?? turn.replies[0];
    // A model that is shown an empty reply imitates it.
    if (content.trim()) messages.push({ role: "assistant", content, ...(thought && { reasoning_content: thought }) });
  }
  return messages;
}
