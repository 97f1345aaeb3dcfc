// The lists in the panel that choose one of the identical blocks.

import { actualPath, numberOf } from "./cards.js";
import { html } from "./dom.js";
import { counted, ranges } from "./format.js";
import { isPicked } from "./twin.js";

const TYPING_MILLISECONDS = 1000;

/** A list is made anew with each choice, so the browser would forget the 3 of 37 before the 7 came. */
const typed = { digits: "", time: 0 };

/**
 * For each list of blocks around a card, outermost first: all that are identical to the card's, each with the `picks`
 * that show it and its `paths`. The card of a whole pattern has one choice for each of its turns.
 */
export function identicalBlocks(card) {
  const lists = card.runs.filter((run) => !card.runs.some((inner) => inner.pattern === run.key));
  return lists.reverse().map((run) => {
    const runs = card.runs.filter((other) => other === run || other.key === run.pattern);
    const own = run.paths[0].filter((path) => `${card.module}.`.startsWith(`${path}.`));
    const withUnits = (found, { key, paths }) =>
      found.flatMap((picks) => paths.map((_, unit) => new Map([...picks, [key, unit]])));
    const choices = runs.reduceRight(withUnits, [new Map()]).map((picks) => {
      const paths = (own.length ? own : run.paths[0]).map((path) => actualPath(runs, path, picks));
      return { picks, paths, numbers: paths.map(numberOf) };
    });
    const noun = own.length ? "identical block" : "identical turn";
    return { key: run.key, label: `One of ${counted(choices.length, noun)}`, choices };
  });
}

export function blockLists(viewer) {
  return (viewer.selectedCard ? identicalBlocks(viewer.selectedCard) : []).map(({ key, label, choices }) => {
    const picked = choices.find(({ picks }) => isPicked(picks, viewer.state.picks));
    const options = choices.map((choice) => html("option", { selected: choice === picked }, ranges(choice.numbers)));
    const change = (event) => viewer.pick(choices[event.target.selectedIndex].picks);
    const keydown = (event) => {
      if (!/^\d$/.test(event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      const digits = (event.timeStamp - typed.time < TYPING_MILLISECONDS ? typed.digits : "") + event.key;
      Object.assign(typed, { digits, time: event.timeStamp });
      const choice = choices.find(({ numbers }) => numbers.includes(Number(digits)));
      if (choice) viewer.pick(choice.picks);
    };
    const list = html("select", { id: `block ${key}`, change, keydown }, options);
    return html("p", {}, html("label", {}, `${label}: `, list), modelBlock(viewer.rank, picked.paths[0]));
  });
}

/** A later stage of a TensorRT build numbers its blocks from 0 again. */
function modelBlock(rank, path) {
  const [, number] = path.match(/^\D*\blayers\.(\d+)$/) ?? [];
  const offset = rank.blocks?.offset;
  return number && offset > 0 && html("div", { class: "soft" }, `It is block ${Number(number) + offset} of the model.`);
}
