// A message on the screen, with its replies and its versions.

import { removeTurn, runningIn, show } from "../chat/chat.js";
import { edit } from "../chat/writing.js";
import { attachmentList } from "../composer/attachments.js";
import { focusBox } from "../composer/composer.js";
import { trying } from "../composer/notice.js";
import { byId, fromTemplate, partsOf, Rows, setText, setUsable } from "../dom.js";
import { currentRequest } from "../panels/options.js";
import { copies } from "./clipboard.js";
import { Editor } from "./editor.js";
import { ReplyView } from "./reply.js";

export class TurnView {
  element = fromTemplate("turn");
  #parts = partsOf(this.element);
  #replies = new Rows(this.#parts.replies, (lane) => new ReplyView(this.#turn.id, lane));
  #showFiles = attachmentList(this.#parts.files);
  #editor;
  #turn;
  #versions;

  constructor(id) {
    const parts = this.#parts;
    const askAgain = (message) => trying(() => edit(this.#turn, message, currentRequest()));
    this.element.dataset.id = id;
    this.#editor = new Editor(id, parts.said, "Ask again", askAgain);
    copies(parts.copy, () => this.#turn.text);
    parts.earlier.addEventListener("click", () => this.#step(-1, "earlier"));
    parts.later.addEventListener("click", () => this.#step(1, "later"));
    parts.edit.addEventListener("click", () => this.#editor.set({ text: this.#turn.text, files: this.#turn.files }));
    parts.remove.addEventListener("click", () => {
      if (!confirm("Delete this message and its reply?")) return;
      removeTurn(this.#turn);
      focusBox();
    });
  }

  show({ turn, versions, isLast }) {
    const parts = this.#parts;
    const isBusy = Boolean(runningIn(turn.chat));
    [this.#turn, this.#versions] = [turn, versions];
    this.element.classList.toggle("pair", turn.replies.length > 1);
    setText(parts.text, turn.text);
    this.#showFiles(turn.files);
    const place = versions.indexOf(turn);
    parts.versions.hidden = versions.length < 2;
    setText(parts.version, `${place + 1} / ${versions.length}`);
    setUsable(parts.earlier, !isBusy && place > 0);
    setUsable(parts.later, !isBusy && place < versions.length - 1);
    setUsable(parts.remove, !isBusy);
    this.#editor.show();
    this.#replies.show(turn.replies.map((_, lane) => [lane, { turn, isLast }]));
  }

  // The other version is another element, whose like button takes the focus.
  #step(by, button) {
    const other = this.#versions[this.#versions.indexOf(this.#turn) + by];
    show(other);
    byId("turns")
      .querySelector(`[data-id="${CSS.escape(other.id)}"] [data-part="${button}"]`)
      ?.focus();
  }
}
