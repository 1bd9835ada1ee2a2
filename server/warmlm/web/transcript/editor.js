// A box that takes a text's place while it is edited. What is typed there outlasts a reload.

import { runningIn } from "../chat/chat.js";
import { attachmentList } from "../composer/attachments.js";
import { fitToText, focusBox, isEmpty, isSendKey } from "../composer/composer.js";
import { fromTemplate, partsOf, setUsable } from "../dom.js";
import { draftOf } from "../storage/records.js";
import { forget, recall, remember } from "../storage/remembered.js";

export class Editor {
  #name;
  #covered;
  #action;
  #save;
  #view = null;

  // `save` gets the edited message, and returns whether it took it.
  constructor(name, covered, action, save) {
    [this.#name, this.#covered, this.#action, this.#save] = [`edit:${name}`, covered, action, save];
  }

  get #message() {
    return recall(this.#name) ? draftOf(recall(this.#name)) : null;
  }

  // With null, it closes.
  set(message) {
    if (message) remember(this.#name, message);
    else forget(this.#name);
    this.show();
    if (message) this.#view.area.focus();
    else focusBox();
  }

  show() {
    const message = this.#message;
    this.#covered.hidden = Boolean(message);
    if (!message) {
      this.#view?.element.remove();
      this.#view = null;
      return;
    }
    const { area, save, showFiles } = (this.#view ??= this.#build());
    if (area.value !== message.text) area.value = message.text;
    fitToText(area);
    showFiles(message.files);
    setUsable(save, !runningIn() && !isEmpty(message));
  }

  #build() {
    const element = fromTemplate("editor");
    const { files, area, cancel, save } = partsOf(element);
    const change = (fields) => this.set({ ...this.#message, ...fields });
    const showFiles = attachmentList(files, (file) =>
      change({ files: this.#message.files.filter(({ id }) => id !== file.id) }),
    );
    save.textContent = this.#action;
    save.addEventListener("click", () => this.#submit());
    cancel.addEventListener("click", () => this.set(null));
    area.addEventListener("input", () => change({ text: area.value }));
    element.addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !event.isComposing) this.set(null);
      else if (event.target === area && isSendKey(event)) this.#submit();
      else return;
      event.preventDefault();
    });
    this.#covered.after(element);
    return { element, area, save, showFiles };
  }

  #submit() {
    if (!runningIn() && !isEmpty(this.#message) && this.#save(this.#message)) this.set(null);
  }
}
