// A failure in plain words: what happened, and what to do next.

const LINK = ["unreachable", "silent", "cut", "proxy"];

export const isOfTheLink = ({ code }) => LINK.includes(code);

const sentence = (text) => (/[.!?]$/.test(text) ? text : `${text}.`);

function ofTheProxy(status) {
  if (status === 413)
    return ["A proxy refused the request as too large.", "Send fewer pictures, or raise the proxy's limit."];
  if (status === 504)
    return ["A proxy gave up waiting for the server (504).", "Try again, or raise the proxy's time-out."];
  if (status >= 500)
    return [
      `The server gave no proper answer (${status}).`,
      "Check that warmlm is running and that any proxy can reach it, then try again.",
    ];
  return [
    `Something other than warmlm answered (${status}).`,
    "Reload the page, in case a proxy wants you to sign in.",
  ];
}

function ofTheSchema(message) {
  const [, keyword, path] = /the keyword '(.*)' at (.*) cannot be enforced/.exec(message) ?? [];
  const what = keyword
    ? `The schema's "${keyword}"${path === "#" ? "" : ` at ${path}`} is not valid, or cannot be enforced.`
    : sentence(message.replace(/^response_format[\w.]*/, "The schema"));
  return [what, "Correct it in Options."];
}

export function explain({ code, param, status, message }) {
  switch (code) {
    case "unreachable":
      return ["The server cannot be reached.", "Check that warmlm is running."];
    case "silent":
      return ["The server is not answering.", "It may be frozen or overloaded: wait, or restart it."];
    case "cut":
      return ["The connection broke before the end.", "Try again."];
    case "proxy":
      return ofTheProxy(status);
    case "context_length_exceeded": {
      const [most, needed] = (message.match(/\d+(?= tokens)/g) ?? []).map((each) => Number(each).toLocaleString());
      return [
        `This chat is too long for the model${needed ? `: it has ${needed} tokens, and the context holds ${most}` : ""}.`,
        "Shorten your message, delete earlier ones, or start a new chat.",
      ];
    }
    case "request_too_large":
      return ["This chat is too large to send.", "Delete some messages with pictures, or start a new chat."];
    case "queue_full":
      return ["The model has too many requests.", "Try again in a moment."];
    case "no_model":
      return ["There is no model to chat with yet.", "Pull one in Pool."];
    case "model_not_found":
      return ["The server does not have this model.", "Choose another above, or pull one in Pool."];
    case "adapter_not_found":
    case "adapter_unusable":
      return [sentence(message), "Choose another adapter above."];
    case "model_unavailable":
      return [sentence(message), "Try again, or see the server's log."];
    case "schema":
    case "option":
      return [sentence(message), "Correct it in Options."];
  }
  if (param?.startsWith("response_format")) return ofTheSchema(message);
  if (message.includes("takes no pictures"))
    return ["This model cannot see pictures.", "Choose one that can, or remove the pictures from this chat."];
  if (/^messages\[\d+]\.content\[/.test(param)) {
    return [sentence(message.replace(/^messages\S*/, "A picture")), "Remove it, or attach another."];
  }
  if (status === 403 && message.includes("Origin")) {
    return ["The server does not know this page's address.", `Start it with --allowed-origin ${location.origin}.`];
  }
  if (param && !/^(messages|model)/.test(param)) return [sentence(message), "Correct it in Options."];
  return [sentence(message), ""];
}

export const explained = (error) => explain(error).join(" ").trim();
