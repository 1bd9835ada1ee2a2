// Text from a model or the server is only ever set as text, never as HTML.

export const byId = (id) => document.getElementById(id);

export const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);

export const partsOf = (element) =>
  Object.fromEntries([...element.querySelectorAll("[data-part]")].map((each) => [each.dataset.part, each]));

export const create = (tag, properties) => Object.assign(document.createElement(tag), properties);

// Setting the same text again would end a selection, and a screen reader would repeat it.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function setName(button, name) {
  if (button.title === name) return;
  button.title = name;
  button.setAttribute("aria-label", name);
}

// Unlike `disabled`, this leaves the focus where it is.
export const setUsable = (button, usable) => button.setAttribute("aria-disabled", !usable);

// Leaves an open menu alone if nothing has changed.
export function setOptions(select, entries, chosen) {
  const shown = [...select.options].map((option) => [option.text, option.value]);
  if (JSON.stringify(shown) !== JSON.stringify(entries)) {
    select.replaceChildren(...entries.map(([text, value]) => new Option(text, value)));
  }
  if (select.value !== chosen) select.value = chosen;
}

// A view lasts for as long as its key, so that a refresh loses no click, focus or selection.
export class Rows {
  #parent;
  #make;
  #views = new Map();

  constructor(parent, make) {
    this.#parent = parent;
    this.#make = make;
  }

  // Takes pairs of a key and what its view is to show.
  show(entries) {
    const wanted = new Map(entries);
    for (const [key, view] of this.#views) {
      if (wanted.has(key)) continue;
      this.#views.delete(key);
      view.element.remove();
    }
    let next = this.#parent.firstElementChild;
    for (const [key, value] of wanted) {
      if (!this.#views.has(key)) this.#views.set(key, this.#make(key));
      const view = this.#views.get(key);
      view.show(value);
      if (view.element === next) next = next.nextElementSibling;
      else this.#parent.insertBefore(view.element, next);
    }
  }
}

export const announce = (text) => (byId("announcer").textContent = text);

// A line may break between two of them, but not inside one.
export const listed = (facts) =>
  facts
    .filter(Boolean)
    .map((fact) => fact.replaceAll(" ", "\u00a0"))
    .join("\u00a0· ");

export function size(bytes) {
  if (bytes >= 1e9) return `${(bytes / 1e9).toFixed(1)} GB`;
  return bytes >= 1e6 || !bytes ? `${Math.round(bytes / 1e6)} MB` : `${Math.ceil(bytes / 1e3)} kB`;
}
