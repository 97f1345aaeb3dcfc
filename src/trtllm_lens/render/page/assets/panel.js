// The side panel: all about the selected layer, tensor or module, with links to its neighbours.

import { blockLists } from "./blocks.js";
import { actualMembers, actualModule, actualTitle } from "./cards.js";
import { cardSheet, layerDetails, layerTitle, moduleSheet, tensorDetails } from "./details.js";
import { breakable, fill, firstOf, html, link, section, soft, swatch, table } from "./dom.js";
import { findingEntry } from "./findings.js";
import { fusionNotes } from "./fusions.js";
import { kernelEntry } from "./kernels.js";
import { holdsOn } from "./marks.js";
import { blockOf } from "./matching.js";
import { fitsPath } from "./visit.js";

const SHORTCUTS = [
  ["Open or close a module", "click, Enter"],
  ["Pan", "drag, scroll, Shift + arrows"],
  ["Zoom", "Ctrl + scroll, +, −"],
  ["Next or previous card or tensor", "↓ ↑"],
  ["Open, close", "→ ←"],
  ["Next or previous block", "] ["],
  ["Fit, overview", "F, O"],
  ["Search", "/"],
  ["Clear the selection", "Esc"],
];

export function showPanel(panel, viewer) {
  const { layer, tensor, module, card } = viewer.state.selection ?? {};
  const parts = new PanelParts(viewer);
  const subject = JSON.stringify(viewer.state.selection);
  if (layer !== undefined) fill(panel, parts.layer(layer));
  else if (tensor !== undefined) fill(panel, parts.tensor(tensor));
  else if (module !== undefined) fill(panel, parts.module(module));
  else if (card !== undefined) fill(panel, parts.card(viewer.tree.byKey.get(card)));
  else fill(panel, parts.welcome());
  if (panel.dataset.subject !== subject) panel.scrollTop = 0;
  panel.dataset.subject = subject;
}

class PanelParts {
  constructor(viewer) {
    Object.assign(this, { viewer, rank: viewer.rank, network: viewer.network, layers: viewer.network.layers });
  }

  welcome() {
    const { rank, network } = this;
    const all = (tensors) => firstOf([...tensors], 3, (tensor) => this.tensorEntry(tensor));
    return [
      html("h2", {}, rank.worldSize > 1 ? `Rank ${rank.rank} of ${rank.worldSize}` : this.viewer.data.name),
      html("p", {}, rank.subject),
      [rank.deployment, ...rank.figures.split(" · ")].map((figure) => html("p", {}, figure)),
      [rank.source, ...rank.overlay.notes, ...network.omissions].map((line) => soft(line)),
      section("Inputs", all(network.inputs)),
      section("Outputs", all(network.outputs)),
      section("Getting around", table(SHORTCUTS)),
    ];
  }

  layer(layer) {
    const { layers, network } = this;
    const { caption, summary, work, attrs, fields } = layerDetails(this.rank, layer);
    const weights = network.weightsOf([layer]);
    const operands = network.operands(layer).filter((tensor) => !weights.includes(network.origin(tensor)));
    const result = (tensor) =>
      this.tensorEntry(tensor, filledTable(tensorDetails(this.rank, tensor).shapes), this.readers(tensor));
    return [
      html("h2", {}, breakable(layers.op[layer])),
      this.trail(layers.module[layer]),
      soft(breakable(caption)),
      html("p", {}, summary),
      blockLists(this.viewer),
      this.marks([layer]),
      fusionNotes(this.viewer, layer),
      section("Work", filledTable(work)),
      section(
        "Weights",
        weights.map((tensor) => this.tensorEntry(tensor)),
      ),
      section(
        "Inputs",
        firstOf(operands, 2, (tensor) => this.tensorEntry(tensor, this.origin(tensor))),
      ),
      section("Outputs", layers.outputs[layer].map(result)),
      section("Attributes", filledTable(attrs)),
      section("Plugin fields", filledTable(fields)),
    ];
  }

  tensor(tensor) {
    const { network } = this;
    const { role, name, form, size, remark, shapes } = tensorDetails(this.rank, tensor);
    const producer = network.producers[tensor];
    const consumers = network.weights.has(tensor) ? network.users(tensor) : network.consumers[tensor];
    return [
      html("h2", {}, form),
      soft(`${role} ${name}`),
      section("Size", table(size), remark && soft(remark)),
      section("Shapes", filledTable(shapes)),
      section("Producer", producer !== undefined && html("p", {}, this.layerLink(producer))),
      section(
        "Consumers",
        firstOf(consumers, 12, (layer) => html("p", {}, this.layerLink(layer))),
      ),
    ];
  }

  module(path) {
    const { network } = this;
    const [sheet, members] = [moduleSheet(network, path), network.layersIn(path)];
    const part = (child) => [
      link(child.slice(path.length + 1), () => this.viewer.goTo({ module: child })),
      ...moduleSheet(network, child).here,
    ];
    const children = [...network.modules.keys()].filter((other) => other && other.replace(/\.?[^.]*$/, "") === path);
    return [
      html("h2", {}, path.replace(/^.*?([^.]*(\.\d+)?)$/s, "$1")),
      this.trail(path),
      soft(network.modules.get(path)),
      blockOf(path) && blockLists(this.viewer),
      this.marks(members, path),
      section("Size", table(sheet.rows)),
      children.length > 0 && this.parts([...children.map(part), ["its own", ...sheet.own]]),
      this.contents(members, network.weightsIn(path)),
    ];
  }

  card(card) {
    const { network } = this;
    const { picks } = this.viewer.state;
    const members = actualMembers(card, picks);
    return [
      html("h2", {}, actualTitle(card, card.title, picks)),
      this.trail(actualModule(card, picks)),
      blockLists(this.viewer),
      this.marks(members),
      section("Size", table(cardSheet(network, card, picks).rows)),
      this.contents(members, network.weightsOf(members)),
    ];
  }

  /** What a module's figures are the sum of. A part that has no weights and no time is left out. */
  parts(rows) {
    const heading = ["", "bytes", ...this.network.times.map(({ step }) => step)];
    const counted = rows.filter((row) => row.slice(1).some(Boolean));
    return section("Parts", counted.length > 0 && html("div", { class: "parts" }, table([heading, ...counted])));
  }

  /** `held` are the weights that count here. The layers may read others too, such as a table that all blocks share. */
  contents(members, held) {
    const { network, layers } = this;
    const computing = members.filter((layer) => layers.role[layer] === "compute");
    const names = new Set(held.map((tensor) => network.weights.get(tensor).name));
    const borrowed = network.weightsOf(computing).filter((tensor) => !names.has(network.weights.get(tensor).name));
    const entries = (tensors) => firstOf(tensors, 4, (tensor) => this.tensorEntry(tensor));
    return [
      section("Weights", entries(held)),
      section("Read here, counted elsewhere", entries(borrowed)),
      section(
        "Layers that compute",
        firstOf(computing, 16, (layer) => html("p", {}, this.layerLink(layer))),
      ),
    ];
  }

  /** With a `module`, also the findings that name it, since they may mark none of its layers. */
  marks(members, module) {
    const { network } = this;
    const constants = network.weightsOf(members).map((tensor) => network.producers[tensor]);
    const concerned = new Set([...members, ...constants]);
    const noted = this.rank.marks.filter((mark) => mark.note);
    const isNamed = ({ finding }) =>
      module && finding && holdsOn(finding, this.rank) && fitsPath(finding.module, module);
    const found = [
      ...noted.filter(isNamed),
      ...noted.filter((mark) => mark.layers.some((layer) => concerned.has(layer))),
    ];
    if (!found.some((mark) => mark.isGroup)) {
      const drawn = new Set(members.map((layer) => network.standIn(layer).layer));
      found.push(
        ...noted.filter((mark) => mark.isGroup && mark.layers.some((layer) => drawn.has(network.standIn(layer).layer))),
      );
    }
    const distinct = [...new Map(found.map((mark) => [mark.finding ?? mark.note, mark])).values()];
    const entry = (mark) =>
      mark.finding
        ? findingEntry(mark.finding)
        : mark.isGroup
          ? kernelEntry(this.viewer, mark)
          : html("div", { class: "entry" }, swatch(mark.colour, mark.colour), mark.note);
    return firstOf(distinct, 4, entry);
  }

  trail(path) {
    const parts = path ? path.split(".") : [];
    const step = (part, depth) => link(part, () => this.viewer.goTo({ module: parts.slice(0, depth + 1).join(".") }));
    return html(
      "p",
      {},
      parts.map((part, depth) => [depth > 0 && " › ", step(part, depth)]),
    );
  }

  layerLink(layer) {
    return link(layerTitle(this.network, layer), () => this.viewer.goTo({ layer }));
  }

  tensorEntry(tensor, ...more) {
    const { network } = this;
    const { dtype, shape, size } = network.form(tensor);
    const weight = network.weights.get(tensor);
    const isPort = network.inputs.has(tensor) || network.outputs.has(tensor);
    const name = weight?.name ?? (isPort ? network.tensors.name[tensor] : null);
    const form = `${dtype} ${shape}${weight ? ` · ${size}` : ""}`;
    const title = link(name ?? form, () => this.viewer.goTo({ tensor }));
    return html("div", { class: "entry" }, title, name !== null && soft(form), more);
  }

  origin(tensor) {
    const layer = this.network.producers[this.network.origin(tensor)];
    const value = this.layers.settings[layer]?.value;
    return layer !== undefined && soft("from ", this.layerLink(layer), value && ` ${value}`);
  }

  readers(tensor) {
    const { consumers } = this.network;
    const direct = consumers[tensor].filter(
      (layer) => this.viewer.state.withShapes || this.layers.kind[layer] !== "SHAPE",
    );
    return firstOf(direct, 4, (layer) => soft("to ", this.layerLink(layer)));
  }
}

function filledTable(rows) {
  return rows.length > 0 && table(rows);
}
