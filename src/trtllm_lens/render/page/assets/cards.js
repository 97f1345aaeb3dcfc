// The tree of cards. A folded run holds its first block only, and `picks` says which block that stands for now.

import { isWithin } from "./format.js";
import { isPicked } from "./twin.js";

export class CardTree {
  constructor(network, withShapes) {
    this.network = network;
    this.root = network.trees[Number(withShapes)] ?? network.trees[0];
    this.byKey = new Map();
    this.byLayer = new Map();
    this.index(this.root, null);
  }

  index(card, parent) {
    card.parent = parent;
    card.runs = [...(card.run ? [this.network.runs.get(card.run)] : []), ...(parent?.runs ?? [])];
    this.byKey.set(card.key, card);
    if (card.layer !== undefined) this.byLayer.set(card.layer, card);
    for (const child of card.children) this.index(child, card);
    card.members = card.layer === undefined ? card.children.flatMap((child) => child.members) : [card.layer];
  }

  /**
   * The card that shows a layer. For a constant or a hidden layer, it is the nearest one that the layer feeds, and
   * where that is in several blocks, the one that `picks` has.
   */
  locate(layer, picks) {
    return this.nearest([layer], picks);
  }

  nearest(candidates, picks) {
    const { layers, consumers } = this.network;
    const pending = new Set(candidates);
    let first = null;
    for (const current of pending) {
      const standIn = this.network.standIn(current);
      if (this.byLayer.has(standIn.layer)) {
        const place = { card: this.byLayer.get(standIn.layer), picks: standIn.picks };
        if (!picks || isPicked(place.picks, picks)) return place;
        first ??= place;
      } else {
        for (const reader of (layers.outputs[current] ?? []).flatMap((tensor) => consumers[tensor]))
          pending.add(reader);
      }
    }
    return first;
  }

  /** A module's own card. One that has none shows where its layers are drawn, or where its weights are read. */
  locateModule(module, shown) {
    const { path, picks } = this.network.standInModule(module);
    const own = this.byKey.get(`module ${path}`);
    if (own?.runs.length === picks.size) return { card: own, picks };
    const layers = this.network.layersIn(module);
    const drawn = layers.filter((layer) => this.byLayer.has(this.network.standIn(layer).layer));
    const first = this.nearest(drawn.length ? drawn : layers, shown);
    if (!first) return null;
    const cards = new Set(drawn.map((layer) => this.locate(layer).card));
    const around = lineage(first.card);
    const whole = around.findIndex((outer) => [...cards].every((inner) => lineage(inner).includes(outer)));
    // A frame around all of it may be that of a larger module. Its first part then stands for it.
    const isLarger = !around[whole].parent || !isWithin(around[whole].module, path);
    const card = around[isLarger ? Math.max(whole - 1, 0) : whole];
    const isAround = ([key]) => (picks.size ? card : card.parent).runs.some((run) => run.key === key);
    return { card, picks: new Map([...first.picks].filter(isAround)) };
  }
}

/** The card and those around it, innermost first. */
export function lineage(card) {
  return card ? [card, ...lineage(card.parent)] : [];
}

export function actualLayer(card, layer, picks) {
  return card.runs.reduce((current, run) => run.moveLayer(current, picks.get(run.key) ?? 0), layer);
}

export function actualModule(card, picks) {
  return actualPath(card.runs, card.module, picks);
}

/** A path in the first units of these runs, innermost first, as it is in the picked ones. */
export function actualPath(runs, path, picks) {
  return runs.reduce((moved, run) => run.movePath(moved, 0, picks.get(run.key) ?? 0), path);
}

/** The number at the end of a block's path. */
export function numberOf(path) {
  return Number(path.match(/\d+$/)[0]);
}

/** The layers that a closed card stands for: those of all blocks of the runs inside it. */
export function actualMembers(card, picks) {
  const spread = (inner) => {
    const layers = inner.layer === undefined ? inner.children.flatMap(spread) : [inner.layer];
    const run = inner.run && inner.runs[0];
    return run ? run.layers.flatMap((_, unit) => layers.map((layer) => run.moveLayer(layer, unit))) : layers;
  };
  return spread(card).map((layer) => actualLayer(card.parent, layer, picks));
}

/** The tensor on a wire inside `card`, in the picked block. */
export function actualTensor(network, card, wire, picks) {
  const [reader] = wire.readers;
  const { inputs, outputs } = network.layers;
  const holder = reader ?? network.producers[wire.tensor];
  const side = reader === undefined ? outputs : inputs;
  return side[actualLayer(card, holder, picks)]?.[side[holder].indexOf(wire.tensor)] ?? wire.tensor;
}

/** The tensor that each line of a label is about. Past a hidden reshape there are two: as made, and as read. */
export function labelTensors(network, frame, label, picks) {
  const wire = frame.wires.find((candidate) => candidate.source === label);
  const tensor = actualTensor(network, frame.card, wire, picks);
  return label.of.includes("\n") ? [network.origin(tensor), tensor] : [tensor];
}

/** Whether a label that can be read stands for this tensor, in a frame or in those that are open inside it. */
export function hasLabel(network, frame, tensor, picks) {
  return frame.cells.some((cell) =>
    cell.type === "label"
      ? cell.of && labelTensors(network, frame, cell, picks).includes(tensor)
      : cell.inner && hasLabel(network, cell.inner, tensor, picks),
  );
}

/** A card's title is worded for the first unit. In a pattern, it has the numbers of blocks. */
export function actualTitle(card, title, picks) {
  const pattern = card.parent.run && card.parent.runs[0];
  if (!pattern || pattern.paths[0].length === 1) return title;
  const [firsts, shown] = [0, picks.get(pattern.key) ?? 0].map((unit) => pattern.paths[unit].map(numberOf));
  const moved = (digits) => shown[firsts.indexOf(Number(digits))] ?? digits;
  return title.replace(/^\D*\d+(?: … \d+)?/, (start) => start.replace(/\d+/g, moved));
}

/** The card's text for this rank and block. It is stored once for all that are identical. */
export function actualLines(rank, card, picks) {
  const layer = card.kind === "MODULE" ? undefined : card.members.find((member) => member in rank.places);
  const neutral = rank.network.layers.settings[layer]?.summary;
  const actual = (content, style) => {
    if (content === neutral) return rank.places[actualLayer(card, layer, picks)].summary;
    if (style === "weight") return actualWeightLine(rank.network, card, content, picks);
    return style === "title" ? actualTitle(card, content, picks) : content;
  };
  return card.lines.map(([content, style]) => [actual(content, style), style]);
}

/** A line that begins with the end of a weight's name, for the weight that the picked block reads in its place. */
function actualWeightLine(network, card, line, picks) {
  const layers = card.members.map((layer) => [layer, actualLayer(card, layer, picks)]);
  for (const pair of layers.filter(([first, shown]) => first !== shown)) {
    const namesOf = (layer) =>
      network.operands(layer).map((tensor) => network.weights.get(network.origin(tensor))?.name);
    const [firsts, shown] = pair.map(namesOf);
    const written = line.split("  ")[0];
    const isMeant = (name) =>
      name && (written.endsWith("…") ? name.includes(written.slice(0, -1)) : endsIn(name, written));
    const name = shown[firsts.findIndex(isMeant)];
    if (name && !isMeant(name))
      return line.replace(written, () => name.split(".").slice(-written.split(".").length).join("."));
  }
  return line;
}

function endsIn(path, ending) {
  return `.${path}`.endsWith(`.${ending}`);
}
