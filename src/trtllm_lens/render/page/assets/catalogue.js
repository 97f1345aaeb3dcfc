// Everything that a search can find, with the words that the page shows for it on this rank.

import { identicalBlocks } from "./blocks.js";
import { actualLines, actualTitle, CardTree, numberOf } from "./cards.js";
import { cardSheet, layerDetails, layerTitle, moduleSheet, tensorDetails } from "./details.js";

// What comes first where two things match equally well.
const [MODULE_ORDER, LAYER_ORDER, STEPS_ORDER, NAMED_ORDER, HIDDEN_ORDER] = [0, 1, 2, 3, 4];

/**
 * An entry has a `title` and a `detail` to show, and texts to match: `names`, which it is called by, `aliases`, which
 * count only as a whole, its module's `path`, the `lines` of its card, and from its panel `settings` and other `facts`.
 * Entries that stand for each other in identical blocks are `alike`.
 */
export function catalogue(rank) {
  return new Cataloguer(rank).entries();
}

/** A finding, a fusion or a kernel, which is in no one block and has its own way to `visit` it. */
export function topicEntry({ title, detail, names, more, visit }) {
  const alike = `${title} ${detail}`;
  return { title, detail, names: [title, ...names], path: "", facts: more, alike, order: NAMED_ORDER, visit };
}

function rowTexts(rows) {
  return rows.map((row) => row.join(" "));
}

class Cataloguer {
  constructor(rank) {
    const { network } = rank;
    const [tree, withShapes] = [false, true].map((shown) => new CardTree(network, shown));
    Object.assign(this, { rank, network, layers: network.layers, tree, withShapes });
  }

  entries() {
    const { network, rank } = this;
    const groups = [...this.tree.byKey.values()].filter((card) => card.sheets && !card.key.startsWith("steps "));
    return [
      ...[...network.modules.keys()].filter(Boolean).map((path) => this.module(path)),
      ...network.live.flatMap((layer) => [this.layer(layer), this.steps(layer)]),
      ...groups.map((card) => this.group(card, new Map(), card.members[0])),
      ...network.tensors.name.map((_, tensor) => this.tensor(tensor)),
      ...rank.marks.map((mark) => this.mark(mark)),
    ].filter(Boolean);
  }

  /** A card's lines in these blocks. Those that name other things, such as weights and inputs, count for less. */
  texts(card, picks) {
    const lines = card ? actualLines(this.rank, card, picks) : [];
    const isOwn = ([line, style]) => card.kind !== "MODULE" && style !== "weight" && !line.startsWith("←");
    const [own, others] = [true, false].map((wanted) => lines.filter((line) => isOwn(line) === wanted));
    const frame = card?.children.length ? [actualTitle(card, card.title, picks)] : [];
    return { lines: own.map(([line]) => line), facts: [...others.map(([line]) => line), ...frame] };
  }

  module(path) {
    const type = this.network.modules.get(path);
    const { path: first, picks } = this.network.standInModule(path);
    const card = this.tree.byKey.get(`module ${first}`) ?? this.withShapes.byKey.get(`module ${first}`);
    const { lines, facts } = this.texts(card, picks);
    const { rows, own } = moduleSheet(this.network, path);
    const isBlock = card && /\d$/.test(path) && picks.size > 0;
    const offset = isBlock && this.rank.blocks?.offset;
    const remarks = [
      isBlock && identicalBlocks(card).at(-1)?.label,
      offset > 0 && `It is block ${numberOf(path) + offset} of the model.`,
    ];
    return {
      title: path,
      detail: type || "module",
      names: [path.split(".").at(-1), type],
      path,
      lines,
      facts: [...facts, ...rowTexts([...rows, ["its own", ...own]]), ...remarks],
      alike: first,
      order: MODULE_ORDER,
      selection: { module: path },
    };
  }

  layer(layer) {
    const { layers, network } = this;
    const { layer: first, picks } = network.standIn(layer);
    const { lines, facts } = this.texts(this.tree.byLayer.get(first) ?? this.withShapes.byLayer.get(first), picks);
    const { caption, summary, work, attrs, fields } = layerDetails(this.rank, layer);
    const op = layers.op[layer];
    const title = lines[0]?.includes(op) ? lines[0] : op;
    const isConstant = layers.role[layer] === "constant";
    return {
      title,
      detail: layers.module[layer] || layers.name[layer],
      // A fused call says "residual" for what is a "residual add" elsewhere.
      names: isConstant
        ? []
        : [op, title, title.replace(/residual(?! add)/, "residual add"), ...(network.terms[first] ?? [])],
      aliases: [layerTitle(network, layer)],
      path: layers.module[layer],
      lines: isConstant ? [] : [...lines, summary, layers.type[layer], layers.kind[layer].toLowerCase()],
      settings: [...attrs, ...fields].map((row) => row.join(" = ")),
      facts: [caption, summary, ...facts, ...rowTexts(work)],
      alike: isConstant ? `constant ${this.likeness(layers.outputs[layer][0])}` : first,
      order: layers.role[layer] === "compute" ? LAYER_ORDER : HIDDEN_ORDER,
      selection: { layer },
    };
  }

  /** The card that several small steps share, for the first of them. It may call two of them by one word: SiLU. */
  steps(layer) {
    const { layer: first, picks } = this.network.standIn(layer);
    const card = this.tree.byLayer.get(first)?.parent;
    return card?.key.startsWith("steps ") && card.members[0] === first && this.group(card, picks, layer);
  }

  /** A card that opens, and is no module. */
  group(card, picks, layer) {
    const { lines, facts } = this.texts(card, picks);
    const path = card.key.startsWith("steps ") ? this.layers.module[layer] : card.module;
    return {
      title: lines[0] ?? card.title,
      detail: path,
      names: [],
      path,
      lines,
      facts: [...facts, ...rowTexts(cardSheet(this.network, card, picks).rows)],
      alike: card.key,
      order: STEPS_ORDER,
      selection: { card: card.key },
      picks,
      layer,
    };
  }

  tensor(tensor) {
    const { network, layers } = this;
    const { role, name, form, size, remark, shapes } = tensorDetails(this.rank, tensor);
    const isNamed = role !== "Tensor";
    if (!isNamed && network.producers[tensor] === undefined) return null;
    const port = this.tree.byKey.get(`input ${tensor}`) ?? this.tree.byKey.get(`output ${tensor}`);
    return {
      title: name,
      detail: `${role.toLowerCase()}, ${form}`,
      names: isNamed ? [name, port?.lines[0][0] ?? ""] : [],
      path: network.weights.get(tensor)?.module ?? layers.module[this.holder(tensor)] ?? "",
      facts: [
        form,
        `${form} · ${network.form(tensor).size}`,
        `${role} ${name}`,
        `read as ${network.form(tensor).shape}`,
        remark,
        ...rowTexts([...size, ...shapes]),
      ],
      alike: this.likeness(tensor),
      order: isNamed ? NAMED_ORDER : HIDDEN_ORDER,
      selection: { tensor },
    };
  }

  /** The layer whose block a tensor is in. A constant or an input that one layer alone reads is that layer's. */
  holder(tensor) {
    const { producers, consumers } = this.network;
    const isMade = tensor in producers && this.layers.role[producers[tensor]] !== "constant";
    return !isMade && consumers[tensor]?.length === 1 ? consumers[tensor][0] : producers[tensor];
  }

  /** The same for the tensors that stand for each other in identical blocks. */
  likeness(tensor) {
    const holder = this.holder(tensor);
    if (holder === undefined) return `tensor ${tensor}`;
    const place = [...this.layers.inputs[holder], ...this.layers.outputs[holder]].indexOf(tensor);
    return `tensor ${place} of ${this.network.standIn(holder).layer}`;
  }

  /** One of an overlay's marks that has a name and layers. */
  mark({ note, layers: marked, finding, isGroup }) {
    if (!note || finding || isGroup || !marked.length) return null;
    const { layers } = this;
    const layer = marked.find((one) => layers.role[one] === "compute") ?? marked[0];
    return {
      title: note,
      detail: layerTitle(this.network, layer),
      names: [note],
      path: layers.module[layer],
      alike: `${note} ${this.network.standIn(layer).layer}`,
      order: STEPS_ORDER,
      selection: { layer },
    };
  }
}
