// Copy buttons.

import { announce } from "../dom.js";

const SHOWN_MS = 1500;

// The clipboard's API is missing on plain HTTP from another machine.
function copyByCommand(text) {
  const give = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", give);
  const isCopied = document.execCommand("copy");
  document.removeEventListener("copy", give);
  return isCopied;
}

export function copies(button, textOf) {
  button.addEventListener("click", async () => {
    const text = textOf();
    const isCopied =
      (await navigator.clipboard?.writeText(text).then(
        () => true,
        () => false,
      )) || copyByCommand(text);
    announce((button.dataset.outcome = isCopied ? "Copied" : "The browser refused to copy"));
    setTimeout(() => delete button.dataset.outcome, SHOWN_MS);
  });
}
