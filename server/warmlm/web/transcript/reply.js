// A reply on the screen: whose it is, its thought, its text, and how it ended.

import { runningIn } from "../chat/chat.js";
import { fenced } from "../chat/messages.js";
import { carryOn, regenerate, reword } from "../chat/writing.js";
import { focusBox } from "../composer/composer.js";
import { trying } from "../composer/notice.js";
import { fromTemplate, partsOf, setName, setText, setUsable } from "../dom.js";
import { currentRequest } from "../panels/options.js";
import { statusOf, watch } from "../server/watch.js";
import { copies } from "./clipboard.js";
import { Editor } from "./editor.js";
import { MarkdownView } from "./markdown.js";

const WAITS = { loading: "Waiting for the model to load…", waiting: "Waiting for memory to load the model…" };
const GLIMPSE = 200;

function progressOf({ model, state, content, thought }, isLive) {
  if (isLive && watch.failure) return "Waiting for the server…";
  if (isLive) return content || thought ? "" : (WAITS[statusOf(model)?.state] ?? "Waiting for the model…");
  if (state === "running") return "Unfinished: the page was closed, or another tab is writing it.";
  if (state === "stopped") return content.trim() ? "Stopped." : "Stopped before any answer.";
  return state === "edited" ? "Edited by you." : "";
}

function thoughtTitle({ thoughtMs }, isThinking) {
  if (isThinking) return "Thinking…";
  return thoughtMs >= 1000 ? `Thought for ${Math.round(thoughtMs / 1000)} s` : "Thought";
}

export class ReplyView {
  element = fromTemplate("reply");
  #parts = partsOf(this.element);
  #text = new MarkdownView(this.#parts.text);
  #thought = new MarkdownView(this.#parts.thought);
  #editor;
  #lane;
  #shown;

  constructor(turnId, lane) {
    const parts = this.#parts;
    const content = () => this.#shown.turn.replies[lane].content;
    const save = ({ text }) => trying(() => reword(this.#shown.turn, lane, text));
    this.#lane = lane;
    this.#editor = new Editor(`${turnId}:${lane}`, parts.text, "Save", save);
    copies(parts.copy, content);
    parts.edit.addEventListener("click", () => this.#editor.set({ text: content(), files: [] }));
    for (const [button, write] of [
      [parts.regenerate, regenerate],
      [parts.more, carryOn],
    ]) {
      button.addEventListener("click", () => {
        trying(() => write(this.#shown.turn, lane, currentRequest()));
        focusBox();
      });
    }
    parts.thinking.addEventListener("toggle", () => this.show(this.#shown));
  }

  show(shown) {
    const { turn, isLast } = (this.#shown = shown);
    const [parts, reply] = [this.#parts, turn.replies[this.#lane]];
    const isLive = runningIn(turn.chat)?.turn === turn.id && reply.state === "running";
    this.element.dataset.state = isLive || reply.state !== "running" ? reply.state : "unfinished";
    setText(parts.model, reply.model);
    setText(parts.adapter, reply.adapter);
    this.#showThought(reply, isLive && !reply.content);
    this.#text.show(reply.isJson && reply.content ? fenced(reply.content, "json") : reply.content, isLive);
    this.#editor.show();
    setText(parts.status, progressOf(reply, isLive));
    // Once the chat has gone on, only what happened is still true.
    setText(parts.problem, `${reply.problem} ${isLast ? reply.advice : ""}`.trim());
    setText(parts.facts, reply.facts);
    this.#showButtons(turn, reply, isLive, isLast);
  }

  #showThought(reply, isThinking) {
    const { thinking, title, glimpse } = this.#parts;
    thinking.hidden = !reply.thought.trim();
    setText(title, thoughtTitle(reply, isThinking));
    setText(glimpse, isThinking && !thinking.open ? reply.thought.slice(-GLIMPSE).trim().split("\n").at(-1) : "");
    if (thinking.open) this.#thought.show(reply.thought, isThinking);
  }

  #showButtons(turn, reply, isLive, isLast) {
    const { copy, edit, regenerate, more } = this.#parts;
    const which = turn.replies.length > 1 ? `the ${["first", "second"][this.#lane]} reply` : "the reply";
    copy.hidden = !reply.content;
    edit.hidden = isLive || !reply.content;
    regenerate.hidden = isLive;
    // The server cannot take up a schema in the middle of an answer.
    more.hidden = isLive || !isLast || reply.state === "done" || !reply.content.trim() || reply.isJson;
    for (const button of [regenerate, more]) setUsable(button, !runningIn(turn.chat));
    setName(more, `Continue ${which}`);
    setName(copy, `Copy ${which}`);
    setName(edit, `Edit ${which}`);
    setName(regenerate, `Regenerate ${which}`);
  }
}
