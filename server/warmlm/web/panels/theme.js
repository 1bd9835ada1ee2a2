// Light or dark, if the system's choice is not wanted.

import { byId } from "../dom.js";
import { recall, remember } from "../storage/remembered.js";

const choice = byId("theme");
const apply = () => (document.documentElement.style.colorScheme = choice.value);

choice.value = ["light", "dark"].find((each) => each === recall("theme")) ?? "";
choice.addEventListener("change", () => {
  remember("theme", choice.value);
  apply();
});
apply();
