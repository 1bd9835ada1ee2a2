// Requests to the server that sent this page.

import { byId } from "./dom.js";

byId("key-dialog").addEventListener("close", () => {
  sessionStorage.setItem("key", byId("key").value.trim());
});

export async function call(path, { method = "GET", body, signal } = {}) {
  const key = sessionStorage.getItem("key") ?? "";
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${key}` };
  const response = await fetch(path, { method, headers, signal, body: JSON.stringify(body) });
  if (response.status === 401 && !byId("key-dialog").open) {
    byId("key-notice").textContent = key && "That key is wrong.";
    byId("key-dialog").showModal();
  }
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

export async function* chunks(body, signal) {
  const response = await call("v1/chat/completions", { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done; ) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: {"))) {
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}
