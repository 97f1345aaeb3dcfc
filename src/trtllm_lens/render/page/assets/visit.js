// Links to things that recur in every block. They lead to the one in the block that is shown.

import { link } from "./dom.js";
import { isPicked } from "./twin.js";

/** One of these layers or modules in the block that the user is in, or else the first that is shown, or the first. */
export function nearestOf(viewer, places) {
  const { network, state } = viewer;
  const run = viewer.currentRun();
  const picksOf = ({ layer, module }) =>
    (layer === undefined ? network.standInModule(module) : network.standIn(layer)).picks;
  const shown = places.filter((place) => isPicked(picksOf(place), state.picks));
  return shown.find((place) => picksOf(place).has(run?.key)) ?? shown[0] ?? places[0];
}

export function nearestLayer(viewer, layers) {
  return nearestOf(
    viewer,
    layers.map((layer) => ({ layer })),
  );
}

export function visitAny(viewer, layers) {
  viewer.goTo(nearestLayer(viewer, layers));
}

/** Plain text where there is no layer to go to. */
export function linkToAny(viewer, text, layers) {
  return layers.length ? link(text, () => visitAny(viewer, layers)) : text;
}

/** Whether a module's path fits one that has a `*` for some numbers. */
export function fitsPath(pattern, path) {
  const [wanted, parts] = [pattern.split("."), path.split(".")];
  const fits = (part, depth) => part === parts[depth] || (part === "*" && /^\d+$/.test(parts[depth]));
  return wanted.length === parts.length && wanted.every(fits);
}

/** `layers.*.mlp` for `transformer.layers.*.mlp`. */
export function shortPath(path) {
  return path.replace(/^(?:[^.\d*{][^.]*\.)+(?=[^.]*\.[\d*{])/, "");
}
