// The view's state, and everything that can be done to it. `onChange` redraws the parts around the canvas.

import { Journey, readAddress } from "./address.js";
import { arrange, clamp } from "./arrange.js";
import { Camera } from "./camera.js";
import { actualLayer, actualModule, actualPath, CardTree, hasLabel, lineage } from "./cards.js";
import { Painter } from "./colours.js";
import { svg } from "./dom.js";
import { Drawing } from "./draw.js";
import { collectMarks, placeMarks } from "./marks.js";
import { blockOf } from "./matching.js";
import { Reach } from "./reach.js";
import { inOtherBlock, inOtherNetwork, isPicked } from "./twin.js";

const SETTLE_MILLISECONDS = 150;
const SIGN_REACH = 10;
const HANDLE_INSET = 5;

export class Viewer {
  constructor(data, canvas, onChange) {
    Object.assign(this, { data, onChange, stage: svg("g"), journey: new Journey() });
    canvas.append(svg("svg", { "font-family": data.family }, this.stage));
    this.camera = new Camera(canvas, this.stage, () => {
      clearTimeout(this.settling);
      this.settling = setTimeout(() => this.record(), SETTLE_MILLISECONDS);
    });
  }

  get network() {
    return this.rank.network;
  }

  get theme() {
    return this.state.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  }

  async openAddress() {
    clearTimeout(this.settling);
    const state = readAddress();
    if (!(await this.load(state.rank, state.step, state))) return;
    const { runs, layers, tensors, modules } = this.network;
    for (const [key, unit] of state.picks) {
      if (!runs.get(key)?.layers[unit]) state.picks.delete(key);
    }
    const { layer, tensor, module, card } = state.selection ?? {};
    const isLive = layers.role[layer] && layers.role[layer] !== "dead";
    const isCard = this.tree.byKey.get(card)?.parent && this.tree.byKey.get(card).children.length > 0;
    if (!(isLive || tensor in tensors.name || modules.has(module) || isCard)) state.selection = null;
    if (state.selection) this.uncover(state.selection);
    this.journey.arrive(state);
    this.draw();
    if (state.at) this.camera.moveTo(...state.at);
    else this.camera.start(this.drawing);
    if (!state.isAway) this.revealSelection(state.at ? this.camera.scale : undefined);
  }

  /** Write the view into the address. */
  record() {
    clearTimeout(this.settling);
    this.settling = null;
    const box = this.selectedStop?.box;
    this.journey.record(this.state, this.camera, Boolean(box) && !this.camera.sees(box));
  }

  /** Whether it was loaded. It is not where another rank or step has been asked for in the meantime. */
  async load(number, step, state = this.state) {
    const wanted = { number, step };
    this.wanted = wanted;
    const data = await this.data.inStep(step);
    const rank = data.ranks.find((candidate) => candidate.rank === number) ?? data.ranks[0];
    rank.network = await data.networkOf(rank);
    if (this.wanted !== wanted) return false;
    rank.marks ??= collectMarks(rank, data.ranks, data.findings);
    Object.assign(this, { data, rank, state: Object.assign(state, { rank: rank.rank, step: data.step }) });
    this.plant();
    return true;
  }

  plant() {
    this.tree = new CardTree(this.network, this.state.withShapes);
    this.placedMarks = placeMarks(this.rank.marks, this.tree);
  }

  isOpen(card) {
    return this.state.opened.get(card.key) ?? card.startsOpen;
  }

  setOpen(card, isOpen) {
    if (isOpen === card.startsOpen) this.state.opened.delete(card.key);
    else this.state.opened.set(card.key, isOpen);
  }

  arranged() {
    return arrange(this.tree.root, (card) => this.isOpen(card));
  }

  /** Whether a label shows the selection. Any other tensor shows on the card that makes or reads it. */
  isOnWire(selection, frame) {
    const tensor = selection?.tensor;
    if (tensor === undefined || this.locate(selection)?.card.kind === "PORT") return false;
    return hasLabel(this.network, frame, tensor, this.state.picks);
  }

  draw() {
    const { selection, picks, colouring } = this.state;
    const followed = selection && ("layer" in selection || "tensor" in selection);
    const place = selection && this.locate(selection);
    // A selection inside closed cards shows on the outermost of them.
    const around = place && isPicked(place.picks, picks) ? lineage(place.card).slice(0, -1) : [];
    this.selectedCard = around.findLast((card) => card === place.card || !this.isOpen(card));
    const frame = this.arranged();
    const isOnWire = this.isOnWire(selection, frame);
    const scene = {
      rank: this.rank,
      picks,
      selection,
      selectedCard: isOnWire ? null : this.selectedCard,
      fonts: this.data.fonts,
      placedMarks: this.placedMarks,
      painter: new Painter(this.network, this.data.looks, colouring, this.theme, this.state.step),
      reach: followed ? new Reach(this.network, selection) : null,
    };
    this.drawing = new Drawing(scene, frame);
    const { stops } = this.drawing;
    const isSelected = isOnWire
      ? ({ tensor }) => tensor === selection.tensor
      : ({ card }) => card && card === this.selectedCard;
    this.selectedStop = stops.find(isSelected);
    this.camera.cards = stops.map((stop) => stop.box).filter((box) => !box.isOpen);
    this.stage.replaceChildren(this.drawing.element);
    this.onChange(this);
    this.camera.keepTop();
  }

  /** Change the view as one step of the history. `frame` then moves the camera. */
  change(edit, frame) {
    if (this.settling) this.record();
    edit(this.state);
    this.draw();
    if (frame) frame();
    else this.camera.moveTo(this.camera.x, this.camera.y);
    this.record();
  }

  locate({ layer, tensor, module, card }) {
    const { picks } = this.state;
    if (card !== undefined)
      return this.tree.byKey.has(card) ? { card: this.tree.byKey.get(card), picks: new Map() } : null;
    if (module !== undefined) return this.tree.locateModule(module, picks);
    if (layer !== undefined) return this.tree.locate(layer, picks);
    const port = this.tree.byKey.get(`input ${tensor}`) ?? this.tree.byKey.get(`output ${tensor}`);
    if (port) return { card: port, picks: new Map() };
    const { producers, consumers, layers } = this.network;
    const origin = this.network.origin(tensor);
    const isMade = this.state.withShapes || layers.role[producers[origin]] === "compute";
    const producer = producers[this.state.withShapes ? tensor : origin];
    const made = isMade && producer !== undefined && this.tree.locate(producer, picks);
    return made || this.tree.nearest(consumers[tensor], picks);
  }

  /** Open and pick whatever it takes to show a selection. */
  uncover(selection) {
    if (this.isOnWire(selection, this.arranged())) return;
    const role = this.network.layers.role[selection.layer];
    if (role && !["compute", "constant"].includes(role) && !this.state.withShapes) {
      this.state.withShapes = true;
      this.plant();
    }
    const place = this.locate(selection);
    for (const [run, unit] of place?.picks ?? []) this.state.picks.set(run, unit);
    for (const card of lineage(place?.card.parent).slice(0, -1)) this.setOpen(card, true);
  }

  revealSelection(scale) {
    if (this.selectedStop) this.camera.reveal(this.selectedStop.box, this.drawing, scale);
  }

  select(selection) {
    this.change((state) => Object.assign(state, { selection }));
  }

  /**
   * Select something that may be out of sight: in another block, inside a closed module, or off the screen.
   * A card of steps is the same in all blocks, so `picks` says which is meant.
   */
  goTo(selection, picks = []) {
    const edit = (state) => {
      state.selection = selection;
      for (const [run, unit] of picks) state.picks.set(run, unit);
      this.uncover(selection);
    };
    this.change(edit, () => this.revealSelection());
  }

  /** The run that the user is in: the selection's, or else the open one nearest to the middle of the canvas. */
  currentRun() {
    const runs = this.drawing.folds;
    return (this.selectedCard?.runs.length ? this.selectedCard : this.nearestStop(runs)?.card)?.runs[0];
  }

  /** The path of the block that the user is in. */
  currentBlock() {
    const run = this.currentRun();
    const runs = [run, this.network.runs.get(run?.pattern)].filter(Boolean);
    const selected = this.selectedCard && blockOf(actualModule(this.selectedCard, this.state.picks));
    return selected ?? (run && blockOf(actualPath(runs, run.paths[0][0], this.state.picks)));
  }

  nearestStop(stops) {
    const apart = (middle, start, size) => Math.abs(middle - clamp(middle, start, start + size));
    const distance = ({ box }) => apart(this.camera.x, box.x, box.width) + apart(this.camera.y, box.y, box.height);
    return stops.reduce((best, stop) => (distance(stop) < distance(best) ? stop : best), stops[0]);
  }

  selectionOf(card) {
    if (card.kind === "PORT") return { tensor: card.tensor };
    if (card.layer !== undefined) return { layer: actualLayer(card, card.layer, this.state.picks) };
    return card.isModule ? { module: actualModule(card, this.state.picks) } : { card: card.key };
  }

  /** Select a card, and open or close it if it can be. It stays under the `pointer`, so a second click undoes that. */
  press(card, pointer) {
    const before = this.drawing.boxes.get(card);
    const point = pointer && card.children.length > 0 && this.camera.pointAt(pointer);
    const edit = (state) => {
      state.selection = this.selectionOf(card);
      if (card.children.length) this.setOpen(card, !this.isOpen(card));
    };
    this.change(edit, () => {
      const after = this.drawing.boxes.get(card);
      const [from, to] = point ? [point, samePoint(point, before, after)] : [before, after].map(topOf);
      this.camera.moveTo(this.camera.x + to.x - from.x, this.camera.y + to.y - from.y);
    });
  }

  /** Show other blocks: `picks` has a unit for each of some runs. A selection inside those runs moves along. */
  pick(picks) {
    const isInside = this.selectedCard?.runs.some((run) => picks.has(run.key));
    this.change((state) => {
      const before = state.picks;
      state.picks = new Map([...before, ...picks]);
      if (!isInside) return;
      const moved = inOtherBlock(this.network, state.selection, before, state.picks);
      const place = this.locate(moved);
      // What only one block has, such as the final norm's weight, gives way to its card.
      state.selection = place && isPicked(place.picks, state.picks) ? moved : this.selectionOf(this.selectedCard);
    });
  }

  /** Past the last block of a run inside a pattern comes the first of the pattern's next turn. */
  step(key, by) {
    const picks = new Map();
    for (let run = this.network.runs.get(key); run; run = this.network.runs.get(run.pattern)) {
      const [unit, count] = [(this.state.picks.get(run.key) ?? 0) + by, run.layers.length];
      picks.set(run.key, (unit + count) % count);
      if (unit >= 0 && unit < count) break;
    }
    this.pick(picks);
  }

  /** What the user is looking at, as a selection that any tree can place: the selected card, or the one in the middle. */
  landmark() {
    const selected = this.drawing.boxes.get(this.selectedCard);
    const closed = this.drawing.stops.filter(({ card, box }) => card && !box.isOpen);
    const card = selected && this.camera.sees(selected) ? this.selectedCard : this.nearestStop(closed)?.card;
    if (!card) return null;
    const isInStretch = !isStretch(card) && lineage(card).some(isStretch);
    return { selection: this.lasting(this.selectionOf(card)), box: this.drawing.boxes.get(card), isInStretch };
  }

  /** A card of steps or a stretch belongs to one tree, and its first layer to all. */
  lasting(selection) {
    const card = this.tree.byKey.get(selection?.card);
    const computing = card?.members.find((layer) => this.network.layers.role[layer] === "compute");
    return card ? { layer: actualLayer(card, computing ?? card.members[0], this.state.picks) } : selection;
  }

  /** After a change of tree, put the card that now shows `selection` where `box` was. */
  restore(selection, box) {
    const cards = lineage(selection && this.locate(selection)?.card);
    const after = box && cards.map((card) => this.drawing.boxes.get(card)).find(Boolean);
    if (after) this.camera.moveTo(this.camera.x + after.spine - box.spine, this.camera.y + after.y - box.y);
    else this.camera.start(this.drawing);
  }

  showShapes(withShapes) {
    const landmark = this.landmark();
    const kept = this.lasting(this.state.selection);
    const edit = (state) => {
      state.withShapes = withShapes;
      this.plant();
      if (state.selection && !this.locate(state.selection)) state.selection = kept;
      const role = this.network.layers.role[state.selection?.layer];
      if (role && !withShapes && !["compute", "constant"].includes(role)) {
        // The layer is hidden now, so the panel moves on to the one that stands for it.
        const place = this.locate(state.selection);
        state.selection = place && { layer: actualLayer(place.card, place.card.layer, place.picks) };
      }
      // The two trees cut a long network into other stretches.
      const around = landmark?.isInStretch ? lineage(this.locate(landmark.selection)?.card.parent) : [];
      for (const card of around.filter(isStretch)) this.setOpen(card, true);
      if (state.selection) this.uncover(state.selection);
    };
    this.change(edit, () => this.restore(landmark?.selection, landmark?.box));
  }

  switchRank(number) {
    return this.switchTo(number, this.wanted.step);
  }

  switchStep(step) {
    return this.switchTo(this.wanted.number, step);
  }

  /** Show another rank or step. Of a network that is not the same, as much of the view stays as it also has. */
  async switchTo(number, step) {
    if (this.settling) this.record();
    const [before, landmark, kept] = [this.network, this.landmark(), this.lasting(this.state.selection)];
    const blocks = [...this.state.picks].map(([run, unit]) => before.runs.get(run).paths[unit][0]);
    if (!(await this.load(number, step))) return;
    if (before === this.network) return this.change(() => {});
    const twin = (selection) => (selection ? inOtherNetwork(before, this.network, selection) : null);
    const edit = (state) => {
      const picks = blocks.flatMap((path) => [...this.network.standInModule(path).picks]);
      state.picks = new Map(picks.filter(([, unit]) => unit));
      state.opened = new Map(
        [...state.opened].filter(([key]) => key.startsWith("module ") && this.tree.byKey.has(key)),
      );
      state.selection = twin(kept);
      if (state.selection) this.uncover(state.selection);
    };
    this.change(edit, () => this.restore(twin(landmark?.selection), landmark?.box));
  }

  reset() {
    const edit = (state) => {
      Object.assign(state, { selection: null, picks: new Map(), opened: new Map(), withShapes: false });
      this.plant();
    };
    this.change(edit, () => this.camera.start(this.drawing));
  }
}

function isStretch(card) {
  return card.key.startsWith("stretch ");
}

function topOf(box) {
  return { x: box.spine, y: box.y };
}

/** Where a point of a card is once that has opened or closed: on its sign if it was, and else on its handle. */
function samePoint(point, before, after) {
  const [right, down] = [point.x - before.x - before.signAt.x, point.y - before.y - before.signAt.y];
  if (Math.hypot(right, down) < SIGN_REACH)
    return { x: after.x + after.signAt.x + right, y: after.y + after.signAt.y + down };
  const onHandle = (value, start, size) => clamp(value, start + HANDLE_INSET, start + size - HANDLE_INSET);
  return {
    x: onHandle(point.x - before.spine + after.spine, after.x, after.handle.width),
    y: onHandle(point.y - before.y + after.y, after.y, after.handle.height),
  };
}
