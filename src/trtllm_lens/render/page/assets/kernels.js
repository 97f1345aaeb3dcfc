// An overlay's groups are kernels, or the parts that a kernel has in each of the blocks that it spans.

import { breakable, firstOf, html, link, soft, swatch } from "./dom.js";
import { counted } from "./format.js";
import { linkToAny, shortPath, visitAny } from "./visit.js";
import { topic } from "./widgets.js";

/** `layers.*.mlp` for `transformer.layers.7.mlp`. */
function placeName(module) {
  return shortPath(module.replace(/(?<![^.])\d+(?![^.])/g, "*")) || "the top level";
}

/** What the kernels are, and are not, to be taken for. */
function kernelCaveats({ overlay }) {
  return overlay.notes.map((note) => soft(note));
}

/** Those that differ only in their block, as one: `{label, name, wholes, layers, modules}`. */
function kernelKinds({ overlay, network }) {
  const kinds = new Map();
  for (const { title, name, whole, layers } of overlay.groups) {
    const label = title.replace(/ \(\d+\/\d+\)$|, in part$/, "");
    const key = `${label} ${name}`;
    if (!kinds.has(key))
      kinds.set(key, { label, name: name || label, wholes: new Set(), layers: [], modules: new Set() });
    kinds.get(key).wholes.add(whole ?? layers);
    kinds.get(key).layers.push(layers[0]);
    for (const layer of layers) kinds.get(key).modules.add(placeName(network.layers.module[layer]));
  }
  return [...kinds.values()].sort((a, b) => a.label.localeCompare(b.label, "en", { numeric: true }));
}

export function kernelsTopic(viewer) {
  const kinds = kernelKinds(viewer.rank);
  if (!kinds.length) return null;
  const row = ({ label, name, wholes, layers, modules }) =>
    html(
      "div",
      { class: "kernel" },
      linkToAny(viewer, name, layers),
      soft(label !== name && `${label} · `, counted(wholes.size, "time"), ` · ${[...modules].join(", ")}`),
    );
  const count = kinds.reduce((sum, { wholes }) => sum + wholes.size, 0);
  return topic("Kernels", `${count.toLocaleString("en-US")}, of ${counted(kinds.length, "kind")}`, [
    kernelCaveats(viewer.rank),
    firstOf(kinds, 12, row),
  ]);
}

/** For the panel: the kernel's name, and its layers in all its parts. */
export function kernelEntry(viewer, group) {
  const { layers } = viewer.network;
  const parts =
    group.whole === null ? [group] : viewer.rank.overlay.groups.filter(({ whole }) => whole === group.whole);
  const member = (layer) =>
    soft(
      link(`${layers.op[layer]} in ${shortPath(layers.module[layer]) || "the top level"}`, () =>
        viewer.goTo({ layer }),
      ),
    );
  const part = ({ title, layers: members }) => [parts.length > 1 && html("p", {}, title), firstOf(members, 4, member)];
  const count = parts.reduce((sum, { layers: members }) => sum + members.length, 0);
  return html(
    "div",
    { class: "entry kernel" },
    swatch(group.colour, group.colour),
    html("b", {}, breakable(group.name || group.title)),
    soft(
      parts.length > 1 ? `One kernel in ${parts.length} parts` : group.name ? group.title : "One kernel",
      ` · ${counted(count, "layer")}`,
    ),
    parts.map(part),
    kernelCaveats(viewer.rank),
  );
}

export function findableKernels(viewer) {
  return kernelKinds(viewer.rank).map(({ label, name, layers, modules }) => ({
    title: name,
    detail: label === name ? "kernel" : label,
    names: [label],
    more: [...modules],
    visit: () => visitAny(viewer, layers),
  }));
}
