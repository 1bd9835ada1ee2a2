// Requests to the server that sent this page. Paths are relative, since a proxy may add a prefix.

import { key, replaceKey } from "./key.js";

// Without the name and password for a proxy, which fetch refuses in an address.
const BASE = location.origin + location.pathname;

// The server's own error, or one with a `code` of the page's. advice.js puts both into words.
export class Failure extends Error {
  constructor({ message, code, param }, status) {
    super(message ?? code);
    Object.assign(this, { code, param, status });
  }
}

const isOfType = (response, type) => response.headers.get("Content-Type")?.startsWith(type);

function failing(code) {
  return (error) => {
    throw new Failure({ code: error.name === "TimeoutError" ? "silent" : code });
  };
}

async function call(path, type, { method = "GET", body, signal, seconds }) {
  for (;;) {
    const offered = key();
    const response = await fetch(new URL(path, BASE), {
      method,
      // A proxy may need Authorization for its own login.
      headers: { "Content-Type": "application/json", ...(offered && { "X-Api-Key": offered }) },
      body: JSON.stringify(body),
      signal: seconds ? AbortSignal.timeout(1000 * seconds) : signal,
      cache: "no-store",
    }).catch(failing("unreachable"));
    if (response.ok && isOfType(response, type)) return response;
    const error = (await response.json().catch(() => null))?.error;
    if (error?.code !== "invalid_api_key") throw new Failure(error?.type ? error : { code: "proxy" }, response.status);
    await replaceKey(offered);
  }
}

export const ask = async (path, options = {}) =>
  (await call(path, "application/json", options)).json().catch(failing("cut"));

// A stream's events. Only the caller knows whether the last of them has come.
export async function* events(path, body, signal) {
  const response = await call(path, "text/event-stream", { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read().catch(failing("cut"))).done;) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: {"))) {
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Failure(event.error);
      yield event;
    }
  }
}
