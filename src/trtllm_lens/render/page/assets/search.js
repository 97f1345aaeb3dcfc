// The search field and its list of results.

import { catalogue, topicEntry } from "./catalogue.js";
import { fill, html, link, soft } from "./dom.js";
import { findableFindings } from "./findings.js";
import { counted, isWithin } from "./format.js";
import { findableFusions } from "./fusions.js";
import { findableKernels } from "./kernels.js";
import { blockOf, findEntries, reasonFor } from "./matching.js";
import { findableMemory } from "./memory.js";
import { isPicked } from "./twin.js";

const FIRST_RESULTS = 40;
const FINDABLE_TOPICS = [findableFindings, findableFusions, findableKernels, findableMemory];

function find(viewer, query) {
  const { rank } = viewer;
  rank.findable ??= [...catalogue(rank), ...FINDABLE_TOPICS.flatMap((list) => list(viewer)).map(topicEntry)];
  return findEntries(rank.findable, query, distanceFrom(viewer), rank.blocks?.offset ?? 0);
}

/** Nearest is the block that the user is in, then the other blocks that are shown, then what is in none. */
function distanceFrom(viewer) {
  const block = viewer.currentBlock();
  return (entry) => {
    if (block !== undefined && isWithin(entry.path, block)) return 0;
    entry.turns ??= viewer.network.standInModule(entry.path).picks;
    if (!isPicked(entry.turns, viewer.state.picks)) return 3;
    return blockOf(entry.path) ? 1 : 2;
  };
}

export function connectSearch(input, list, viewer, afterChoice) {
  let results = [];
  let active = 0;
  let most = FIRST_RESULTS;
  const setShown = (isShown) => {
    list.hidden = !isShown;
    input.setAttribute("aria-expanded", isShown);
  };
  const choose = (result) => {
    if (result.visit) result.visit();
    else if (result.picks && !viewer.locate(result.selection))
      viewer.goTo({ layer: result.layer }); // No such card now.
    else viewer.goTo(result.selection, result.picks);
    afterChoice();
  };
  const option = (result, index) => {
    const attributes = { id: `result-${index}`, role: "option", "aria-selected": String(index === active) };
    const copies = result.copies.size > 1 && ` · in ${counted(result.copies.size, "block")}`;
    const reason = reasonFor(result);
    return html(
      "div",
      { ...attributes, "data-place": String(new URLSearchParams(result.selection)), click: () => choose(result) },
      result.title,
      html("div", { class: "soft" }, result.detail, copies),
      reason && html("div", { class: "soft reason" }, reason),
    );
  };
  const show = () => {
    const showRest = () => {
      most = results.length;
      show();
    };
    const rest = results.length - most;
    const remark = results.length
      ? rest > 0 && [link(`${rest} more`, showRest), ". Add a word to narrow them."]
      : "Nothing in this rank matches.";
    fill(list, results.slice(0, most).map(option), remark && soft(remark));
    setShown(Boolean(input.value.trim()));
    input.setAttribute("aria-activedescendant", `result-${active}`);
    list.children[active]?.scrollIntoView({ block: "nearest" });
  };
  const update = () => {
    results = input.value.trim() ? find(viewer, input.value) : [];
    [active, most] = [0, FIRST_RESULTS];
    show();
  };
  input.addEventListener("input", update);
  input.addEventListener("focus", update);
  input.addEventListener("blur", () => setShown(false));
  list.addEventListener("mousedown", (event) => event.preventDefault()); // Or the list would close before the click.
  input.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const count = Math.min(results.length, most);
    if (step && count) {
      event.preventDefault();
      active = (active + step + count) % count;
      show();
    } else if (event.key === "Enter" && count) choose(results[active]);
    else if (event.key === "Escape") afterChoice();
  });
}
