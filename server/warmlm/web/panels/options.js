// The form of options, and what they become in a request.

import { changeSetup, currentSetup } from "../chat/setup.js";
import { byId, setText } from "../dom.js";
import { Failure } from "../server/requests.js";

const form = byId("options-form");
const controls = [...form.elements].filter(({ name }) => name);

export function showOptions() {
  const { options } = currentSetup();
  for (const control of controls) {
    if (control.value !== (options[control.name] ?? "")) control.value = options[control.name] ?? "";
  }
  setText(byId("options-count"), `${Object.keys(options).length || ""}`);
}

function numberOf(control, text) {
  const [value, whole] = [Number(text.replace(",", ".")), control.inputMode === "numeric"];
  const [least, most] = [Number(control.dataset.least), Number(control.dataset.most ?? Number.MAX_SAFE_INTEGER)];
  // In "1,000" the comma is not a decimal one.
  if (value >= least && value <= most && (!whole || /^\d+$/.test(text))) return value;
  const range = control.dataset.most ? `from ${least} to ${most}` : `of ${least} or more`;
  const message = `${control.labels[0].textContent.trim()} must be a ${whole ? "whole " : ""}number ${range}`;
  throw new Failure({ code: "option", message });
}

function formatOf(text, strict) {
  let schema;
  try {
    schema = JSON.parse(text);
  } catch (error) {
    throw new Failure({ code: "schema", message: `The schema is not JSON: ${error.message}` });
  }
  if (schema?.constructor !== Object)
    throw new Failure({ code: "schema", message: 'The schema must be an object, such as {"type": "object"}' });
  return { type: "json_schema", json_schema: { schema, strict } };
}

// Throws if nothing can be sent as things stand.
export function currentRequest() {
  const setup = currentSetup();
  const { thinking, schema, relaxed } = setup.options;
  if (setup.lanes.some(({ model }) => !model)) throw new Failure({ code: "no_model" });
  const fields = {};
  for (const control of controls.filter(({ inputMode }) => inputMode)) {
    const text = setup.options[control.name]?.trim();
    if (text) fields[control.name] = numberOf(control, text);
  }
  if (thinking) fields.enable_thinking = thinking !== "off";
  if (thinking && !["on", "off"].includes(thinking)) fields.reasoning_effort = thinking;
  if (schema?.trim()) fields.response_format = formatOf(schema.trim(), !relaxed);
  return { setup, fields };
}

form.addEventListener("input", () => {
  changeSetup({
    options: Object.fromEntries(controls.filter(({ value }) => value).map(({ name, value }) => [name, value])),
  });
});
form.addEventListener("submit", (event) => event.preventDefault());
byId("reset-options").addEventListener("click", () => changeSetup({ options: {} }));
