// The parts that the sidebar's sections are made of.

import { firstOf, html, link } from "./dom.js";
import { counted } from "./format.js";
import { showSide } from "./layout.js";
import { nearestOf } from "./visit.js";

const unfolded = new Map();

/** Something that opens, and that stays as the user left it when it is made anew. */
export function fold(id, heading, content, { isOpen = false, kind = "remainder" } = {}) {
  const toggle = (event) => unfolded.set(id, event.target.open);
  const attributes = { id, class: kind, open: unfolded.get(id) ?? isOpen, toggle };
  return html("details", attributes, html("summary", { id: `${id}-heading` }, heading), content);
}

/** A section of the sidebar. Its heading gives the short answer, so that it says something while it is closed. */
export function topic(title, answer, content, isOpen = false) {
  const heading = [html("h3", {}, title), html("span", { class: "answer" }, answer)];
  return fold(`topic-${title.toLowerCase()}`, heading, content, { isOpen, kind: "topic" });
}

/** Open whatever holds an element of the sidebar, and scroll to it. */
export function unfold(element) {
  showSide("sidebar");
  for (let holder = element; holder; holder = holder.parentElement.closest("details")) holder.open = true;
  element.scrollIntoView({ block: "nearest" });
}

const FLAG =
  /(?<![\w-])(--[a-z][\w-]*(?: (?:\d+(?:\.\d+)?|[A-Z][A-Z\d_]+|enable|disable|auto|paged|b?float\d+|fp8|nvfp4)\b)?)/;
// A setting with its value, or a figure with its unit.
const PAIR = /(\b[a-z]+(?:_[a-z]+){1,3} \d+\b|~?\d[\d.,]* (?:[KMGT]iB|[mµ]s)(?!\w))/;

/** Text in which no flag, setting or figure is broken across lines. */
export function withFlags(text) {
  const wrapped = (source, pattern, wrap, rest) =>
    source.split(pattern).map((part, index) => (index % 2 ? wrap(part) : rest(part)));
  const unbroken = (pair) => html("span", { class: "unbroken" }, pair);
  return wrapped(
    text,
    FLAG,
    (flag) => html("code", {}, flag),
    (words) => wrapped(words, PAIR, unbroken, String),
  );
}

export function labelled(label, ...content) {
  return html("p", {}, label && html("b", {}, `${label} `), content);
}

const OPENS_FROM_SHARE = 0.1;

/** A tree of modules, each with its figure and its share over a bar. A module's figure includes its parts'. */
export function shares(viewer, id, rows, blocksAround = 0) {
  const row = ({ name, label, module, text, share, percent, bound, blocks, places, parts }) => {
    const visit = (event) => {
      event.preventDefault(); // Or the click would also fold the row.
      viewer.goTo(nearestOf(viewer, places));
    };
    const remarks = [
      blocks > 0 && blocks !== blocksAround && `in ${counted(blocks, "block")}`,
      bound && `bound by ${bound}`,
    ];
    const line = html(
      "div",
      { class: "share", style: `--share: ${100 * share}%` },
      html("span", { title: module }, places.length ? link(name, visit, label) : name),
      html("span", {}, text),
      html("span", { class: "soft" }, percent),
      html("small", { class: "bound" }, remarks.filter(Boolean).join(", ")),
    );
    const options = { isOpen: share >= OPENS_FROM_SHARE, kind: "branch" };
    return parts.length ? fold(`${id}-${module}`, line, shares(viewer, id, parts, blocks), options) : line;
  };
  return firstOf(rows, 8, row);
}
