// Text from a model or the server is only ever set as text, never as HTML.

export const byId = (id) => document.getElementById(id);

export const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);

// Keeps the choice, and leaves an open menu alone if nothing has changed.
export function setOptions(select, entries) {
  const shown = [...select.options].map((option) => [option.text, option.value]);
  if (JSON.stringify(shown) === JSON.stringify(entries)) return;
  const chosen = select.value;
  select.replaceChildren(...entries.map(([text, value]) => new Option(text, value)));
  if (entries.some(([, value]) => value === chosen)) select.value = chosen;
}
