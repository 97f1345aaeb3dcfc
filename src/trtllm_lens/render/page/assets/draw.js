// The SVG of an arranged tree. Whatever can be clicked has `data-action`.

import { PICKER_WIDTH } from "./arrange.js";
import {
  actualLayer,
  actualLines,
  actualMembers,
  actualModule,
  actualPath,
  actualTensor,
  actualTitle,
  labelTensors,
  numberOf,
} from "./cards.js";
import { filledWith } from "./colours.js";
import { svg } from "./dom.js";
import { groupFrames, marksOn } from "./marks.js";
import { blockOf } from "./matching.js";

const CORNER_RADII = { square: 4, round: 12, pill: 16 };
const FADED = 0.35;
const SIGN_X = 15;
const SIGN_Y = 13.5;

/** `scene` holds the rank, the picks, the painter, the marks and the selection's reach. */
export class Drawing {
  constructor(scene, root) {
    Object.assign(this, scene, {
      palette: scene.painter.palette,
      width: root.width,
      height: root.height,
    });
    /** Where each card is. The arrow keys visit the `stops`: each card, and after it the labels of what it makes. */
    this.boxes = new Map();
    this.stops = [];
    this.element = this.level(root, 0, 0, 0);
  }

  /** The boxes of the closed cards inside blocks, or in a network that has no blocks, of all that do work. */
  get path() {
    const working = this.stops.filter(({ card, box }) => card && card.kind !== "PORT" && !box.isOpen);
    const inBlocks = working.filter(({ card }) => blockOf(card.module));
    return (inBlocks.length ? inBlocks : working).map(({ box }) => box);
  }

  /** The open frames of folded blocks. */
  get folds() {
    return this.stops.filter(({ card, box }) => card?.run && box.isOpen);
  }

  level(frame, left, top, depth) {
    const wires = frame.wires.map((wire) => this.wire(frame.card, wire));
    const place = (cell) => ({ x: cell.x - cell.left, y: cell.y, width: cell.left + cell.right, height: cell.height });
    const onPage = (box) => ({ ...box, x: box.x + left, y: box.y + top });
    const item = (cell) => {
      const { card, inner } = cell;
      const box = place(cell);
      // A click on the `handle` opens or closes it.
      const handle = inner
        ? { width: box.width - (card.run ? PICKER_WIDTH + 4 : 0), height: titleBaseline(card) + 8 }
        : box;
      const signAt = { x: SIGN_X, y: inner ? titleBaseline(card) - 4.5 : SIGN_Y };
      const whole = { ...onPage(box), spine: cell.x + left, handle, signAt, isOpen: Boolean(inner) };
      this.boxes.set(card, whole);
      this.stops.push({ card, box: whole });
      const content = inner
        ? [this.frame(card, box, depth), this.level(inner, whole.x, whole.y, depth + 1)]
        : this.card(card, box);
      const labels = frame.wires.filter(({ source, target }) => source === cell && target.type === "label");
      return [
        svg("g", { transform: `translate(${box.x.toFixed(1)} ${box.y.toFixed(1)})` }, content),
        labels.map(({ target }) => this.label(frame, target, onPage(place(target)))),
      ];
    };
    const cells = frame.cells.filter((cell) => cell.type === "item").map(item);
    const groups = groupFrames(frame.cells, (card) => this.groupOf(card)).map((found) => this.group(found));
    return svg("g", {}, groups, wires, cells);
  }

  /** The one group that all of a card is in, if there is one. */
  groupOf(card) {
    const groups = marksOn(card, this.placedMarks, this.picks).filter((mark) => mark.isGroup);
    const isWhole = card.kind !== "MODULE" && groups.every((mark) => mark.note === groups[0].note);
    return isWhole ? groups[0] : undefined;
  }

  group({ left, right, top, bottom, group }) {
    const area = { x: left - 7, y: top - 7, width: right - left + 14, height: bottom - top + 14, rx: 14 };
    const paint = {
      fill: group.colour,
      "fill-opacity": 0.1,
      stroke: group.colour,
      "stroke-width": 1.5,
      "stroke-dasharray": "6 3",
    };
    const tag = svg(
      "g",
      { transform: `translate(${area.x} ${area.y + area.height + 1})` },
      this.tag([group], area.width),
    );
    return svg("g", { class: "group" }, svg("rect", { ...area, ...paint }), tag);
  }

  wire(holder, wire) {
    const { network } = this.rank;
    const tensor = actualTensor(network, holder, wire, this.picks);
    const readers = wire.readers.map((layer) => actualLayer(holder, layer, this.picks));
    const side = this.reach?.ofWire(tensor, readers);
    const colour = this.palette[side] ?? this.palette.wire;
    const [x, y] = [wire.xs.at(-1), wire.target.y];
    const hasHead = wire.target.type === "item" && !wire.target.inner;
    return svg(
      "g",
      { class: side ? `wire ${side}` : "wire", opacity: this.reach && !side ? FADED : null },
      svg("path", { d: wire.path, fill: "none", stroke: colour, "stroke-width": side ? 2 : 1.3 }),
      hasHead && svg("path", { d: `M${x.toFixed(1)} ${y.toFixed(1)}l-3.6 -7h7.2z`, fill: colour }),
    );
  }

  label(frame, cell, box) {
    const tensors = labelTensors(this.rank.network, frame, cell, this.picks);
    const height = box.height / tensors.length;
    return cell.of.split("\n").map((content, line) => {
      const tensor = tensors[line];
      const isSelected = this.selection?.tensor === tensor;
      if (content) this.stops.push({ tensor, box: { ...box, y: box.y + line * height, height } });
      const area = { x: cell.x - cell.left, y: cell.y + line * height, width: box.width, height, rx: 8 };
      const colour = isSelected ? this.palette.paper : this.palette.soft;
      return svg(
        "g",
        { class: isSelected ? "label chosen" : "label", "data-action": "tensor", "data-tensor": tensor },
        svg("rect", { ...area, fill: isSelected ? this.palette.selected : "transparent" }),
        text(content, cell.x, area.y + 11.5, 11, colour, { "text-anchor": "middle" }),
      );
    });
  }

  card(card, { width, height }) {
    const isFramed = Boolean(this.groupOf(card));
    const marks = marksOn(card, this.placedMarks, this.picks).filter((mark) => !(isFramed && mark.isGroup));
    const painted = this.painter.paint(card);
    const flood = marks.find((mark) => mark.fill && !mark.elsewhere);
    const look = flood ? { ...painted, ...filledWith(flood.colour, painted.stroke) } : painted;
    const isSelected = card === this.selectedCard;
    const side = this.reach?.ofCard(card, () => actualMembers(card, this.picks));
    const outline = marks.find((mark) => !mark.fill && !mark.isGroup);
    const stroke = outline
      ? { stroke: this.markColour(outline), "stroke-width": 3, "stroke-dasharray": outline.elsewhere && "5 4" }
      : { stroke: look.stroke, "stroke-dasharray": look.dashed && "4 3" };
    let y = 7;
    const lines = actualLines(this.rank, card, this.picks).map(([content, style]) => {
      const font = this.fonts[style];
      y += font.leading;
      return text(
        content,
        width / 2,
        y - font.leading / 2 + 0.35 * font.size,
        font.size,
        look[font.bold ? "ink" : "soft_ink"],
        {
          "font-weight": font.bold && "bold",
          "font-style": font.italic && "italic",
        },
      );
    });
    return svg(
      "g",
      {
        class: ["card", side, isSelected && "selected"].filter(Boolean).join(" "),
        "data-action": "card",
        "data-key": card.key,
        "data-module": actualModule(card, this.picks),
        "text-anchor": "middle",
        opacity: this.reach && !side && !isSelected ? FADED : null,
      },
      isSelected && this.halo(width, height),
      outlineOf(look, width, height, { fill: look.fill, ...stroke }),
      lines,
      card.children.length > 0 && sign(SIGN_X, SIGN_Y, look.soft_ink, true),
      this.tag(marks, width),
    );
  }

  markColour(mark) {
    return mark.finding ? this.palette[mark.finding.severity] : mark.colour;
  }

  tag(marks, width) {
    const notes = [...new Set(marks.map((mark) => mark.note).filter(Boolean))];
    if (!notes.length) return null;
    const first = marks.find((mark) => mark.note);
    const note = notes[0].length > 30 ? `${notes[0].slice(0, 29)}…` : notes[0];
    const content =
      note + (notes.length > 1 ? ` +${notes.length - 1}` : "") + (first.elsewhere ? ", in another block" : "");
    const look = filledWith(this.markColour(first));
    const size = content.length * 5.9 + 14;
    const x = Math.max(width - size + 14, width / 2 + 9);
    return svg(
      "g",
      { class: "tag", "text-anchor": "middle" },
      svg("rect", { x, y: -11, width: size, height: 16, rx: 8, fill: look.fill }),
      text(content, x + size / 2, 0.5, 10.5, look.ink, { "font-weight": "bold" }),
    );
  }

  halo(width, height) {
    const area = { x: -5, y: -5, width: width + 10, height: height + 10, rx: 10 };
    return svg("rect", { ...area, fill: "none", stroke: this.palette.selected, "stroke-width": 2.5 });
  }

  frame(card, { width, height }, depth) {
    const { palette } = this;
    const area = { width, height, rx: 10 };
    const [mark] = marksOn(card, this.placedMarks, this.picks).filter((found) => found.isOwn);
    const stroke = mark ? this.markColour(mark) : card.run ? palette.run : palette.frameLine;
    const behind = (offset) =>
      svg("rect", { ...area, x: offset, y: offset, fill: palette.paper, stroke, "stroke-opacity": 0.5 });
    const baseline = titleBaseline(card);
    const detailAt = card.run ? [card.titleWidth + 35, "start"] : [width - 11, "end"];
    return [
      card.run && [behind(7), behind(3.5)],
      svg("rect", {
        ...area,
        fill: card.run ? palette.paper : palette.frames[depth % 2],
        stroke,
        "stroke-width": card.run || mark ? 1.6 : 1,
      }),
      card === this.selectedCard && this.halo(width, height),
      svg(
        "g",
        {
          class: card === this.selectedCard ? "frame selected" : "frame",
          "data-action": "card",
          "data-key": card.key,
          "data-module": actualModule(card, this.picks),
        },
        svg("rect", { width, height: baseline + 8, fill: "transparent" }),
        sign(SIGN_X, baseline - 4.5, palette.soft, false),
        text(actualTitle(card, card.title, this.picks), 27, baseline, 13, palette.ink, { "font-weight": "bold" }),
        text(card.detail, detailAt[0], baseline, 12, palette.soft, { "text-anchor": detailAt[1] }),
      ),
      mark && this.tag([mark], width),
      card.run && this.picker(card, width),
    ];
  }

  /** The run's count, and arrows to step through its blocks. */
  picker(card, width) {
    const { palette } = this;
    const [run] = card.runs;
    const numbers = run.paths[0].map((path) => numberOf(actualPath(card.runs, path, this.picks)));
    const shown = numbers.length > 1 ? `${numbers[0]}–${numbers.at(-1)}` : `block ${numbers[0]}`;
    const arrow = (x, step) =>
      svg(
        "g",
        { "data-action": "step", "data-run": run.key, "data-step": step },
        svg("rect", { x: x - 12, width: 24, height: 26, fill: "transparent" }),
        svg("path", {
          d: `M${x - 2 * step} 8l${5 * step} 5l${-5 * step} 5`,
          fill: "none",
          stroke: palette.ink,
          "stroke-width": 1.8,
        }),
      );
    return svg(
      "g",
      { class: "picker", transform: `translate(${(width - PICKER_WIDTH - 2).toFixed(1)} 8)`, "text-anchor": "middle" },
      svg("rect", { width: 112, height: 26, rx: 13, fill: palette.frames[1], stroke: palette.frameLine }),
      text(shown, 56, 17, 12, palette.ink),
      arrow(14, -1),
      arrow(98, 1),
      svg("rect", { x: 120, width: 66, height: 26, rx: 13, fill: palette.run }),
      text(`× ${run.layers.length}`, 153, 19, 17, palette.paper, { "font-weight": "bold" }),
    );
  }
}

export function text(content, x, y, size, colour, more = {}) {
  return svg("text", { x: x.toFixed(1), y: y.toFixed(1), "font-size": size, fill: colour, ...more }, content);
}

function titleBaseline(card) {
  return card.run ? 26 : 18;
}

function sign(x, y, colour, isPlus) {
  const strokes = `M${x - 3.5} ${y}h7${isPlus ? `M${x} ${y - 3.5}v7` : ""}`;
  return svg(
    "g",
    { fill: "none", stroke: colour },
    svg("circle", { cx: x, cy: y, r: 6.5, "stroke-opacity": 0.55 }),
    svg("path", { d: strokes, "stroke-width": 1.4 }),
  );
}

function outlineOf(look, width, height, paint) {
  if (look.outline !== "pointed") {
    return svg("rect", { width, height, rx: Math.min(CORNER_RADII[look.outline], height / 2), ...paint });
  }
  return svg("path", {
    d: `M0 ${height / 2}L14 0H${width - 14}L${width} ${height / 2}L${width - 14} ${height}H14z`,
    ...paint,
  });
}
