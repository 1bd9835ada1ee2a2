// Builds the server's trees of Markdown. Only the tags and attributes named here can come of one.

import { create, fromTemplate, setText } from "../dom.js";
import { copies } from "./clipboard.js";

const words = (text) => new Set(text.split(" "));

const TAGS = words("p h1 h2 h3 h4 h5 h6 ul ol li blockquote hr br strong em s code span a thead tbody tr th td");
const ATTRIBUTES = words("class start title href");
const MATH_TAGS = words(
  "math mrow mi mn mo mtext mspace mfrac msqrt mroot " +
    "msub msup msubsup munder mover munderover mtable mtr mtd mstyle mphantom menclose",
);
const MATH_ATTRIBUTES = words(
  "display displaystyle mathvariant stretchy fence form accent linethickness movablelimits largeop " +
    "columnalign rowspan columnspan notation data-name",
);
const MATHML = "http://www.w3.org/1998/Math/MathML";
const LINK = /^(https?:\/\/|mailto:)/i;
// TeX's own spaces. A wider one could push the rest out of sight.
const SPACE = /^[0-2](\.\d+)?em$/;

// By each node of the page, what it was last made from.
const sources = new WeakMap();

function elementFor([tag, attributes], inMath) {
  if (tag === "pre") {
    const block = fromTemplate("code");
    setText(block.querySelector(".language"), attributes.language);
    copies(block.querySelector("button"), () => block.querySelector("code").textContent);
    return block;
  }
  if (tag === "table") return fromTemplate("table");
  const element = inMath
    ? document.createElementNS(MATHML, MATH_TAGS.has(tag) ? tag : "mrow")
    : create(TAGS.has(tag) ? tag : "span");
  for (const [name, value] of Object.entries(attributes)) {
    const fits = inMath ? MATH_ATTRIBUTES.has(name) || (name === "width" && SPACE.test(value)) : ATTRIBUTES.has(name);
    if (fits && (name !== "href" || LINK.test(value))) element.setAttribute(name, value);
  }
  return element.localName === "a" ? Object.assign(element, { target: "_blank", rel: "noopener noreferrer" }) : element;
}

const shapeOf = (node) => (typeof node === "string" ? "" : node[0] + JSON.stringify(node[1]));

// Changes only what differs, so that a selection or a click survives a growing reply.
export function patch(parent, nodes, inMath = false) {
  const present = [...parent.childNodes];
  nodes.forEach((node, place) => {
    let made = present[place];
    if (made && sources.get(made) === node) return;
    const isMath = inMath || node[0] === "math";
    if (!made || shapeOf(sources.get(made)) !== shapeOf(node)) {
      made = typeof node === "string" ? new Text() : elementFor(node, isMath);
      if (present[place]) present[place].replaceWith(made);
      else parent.append(made);
    }
    sources.set(made, node);
    if (typeof node !== "string")
      patch(made.querySelector(":scope > pre > code, :scope > table") ?? made, node[2], isMath);
    else if (node.startsWith(made.data)) made.appendData(node.slice(made.length));
    else made.data = node;
  });
  for (const extra of present.slice(nodes.length)) extra.remove();
}
