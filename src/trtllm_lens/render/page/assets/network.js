// One structure, shared by all ranks that are identical. Layers and tensors are given by their index.

import { isWithin } from "./format.js";

const RELABELLING = ["reshape", "no-op cast"];

export class Network {
  constructor(data) {
    Object.assign(this, data);
    for (const column of ["type", "kind", "op", "settings"]) {
      this.layers[column] = data.layers.description.map((number) => data.descriptions[number][column]);
    }
    this.modules = new Map(Object.entries(data.modules));
    this.inputs = new Set(data.inputs);
    this.outputs = new Set(data.outputs);
    this.weights = new Map(
      data.weights.map(([tensor, name, parameters, packed, module]) => [tensor, { name, parameters, packed, module }]),
    );
    this.live = [...data.layers.role.keys()].filter((layer) => data.layers.role[layer] !== "dead");
    this.producers = [];
    this.consumers = data.tensors.name.map(() => []);
    for (const layer of this.live) {
      for (const tensor of this.layers.outputs[layer]) this.producers[tensor] = layer;
      for (const tensor of new Set(this.operands(layer))) this.consumers[tensor].push(layer);
    }
    this.runs = new Map(data.runs.map((run) => [run.key, new Run(run)]));
    this.moduleSheets = new Map(Object.entries(data.moduleSheets));
  }

  operands(layer) {
    return this.layers.inputs[layer].filter((tensor) => tensor !== null);
  }

  form(tensor) {
    return this.forms[this.tensors.form[tensor]];
  }

  /** The tensor as it was before reshapes and no-op casts. */
  origin(tensor) {
    let current = tensor;
    while (RELABELLING.includes(this.layers.role[this.producers[current]])) {
      current = this.layers.inputs[this.producers[current]][0];
    }
    return current;
  }

  /** The layers that read a tensor, or a view of it, and do more than view it. */
  users(tensor) {
    const past = (layer) =>
      RELABELLING.includes(this.layers.role[layer])
        ? this.layers.outputs[layer].flatMap((view) => this.users(view))
        : layer;
    return [...new Set(this.consumers[tensor].flatMap(past))];
  }

  layersIn(module) {
    return this.live.filter((layer) => isWithin(this.layers.module[layer], module));
  }

  /** The tensors of the weights that these layers read, each once. */
  weightsOf(layers) {
    const read = layers.flatMap((layer) => this.operands(layer)).map((tensor) => this.origin(tensor));
    return [...new Set(read)].filter((tensor) => this.weights.has(tensor));
  }

  /** The tensors of the weights that are counted in a module, each name once. */
  weightsIn(module) {
    const held = [...this.weights].filter(([, weight]) => isWithin(weight.module, module));
    return [...new Map(held.map(([tensor, { name }]) => [name, tensor])).values()];
  }

  /** All layers that feed these tensors, however indirectly. */
  upstream(tensors) {
    const sources = (list) => list.map((tensor) => this.producers[tensor]).filter((layer) => layer !== undefined);
    return reachable(sources(tensors), (layer) => sources(this.operands(layer)));
  }

  /** All layers that these tensors feed, however indirectly. */
  downstream(tensors) {
    const readers = (list) => list.flatMap((tensor) => this.consumers[tensor]);
    return reachable(readers(tensors), (layer) => readers(this.layers.outputs[layer]));
  }

  /** The layer of the first block that is drawn for this one, and which block of each run it is in. */
  standIn(layer) {
    const picks = new Map();
    let current = layer;
    // Outer runs come first, and an inner run lies in its outer run's first block.
    for (const run of this.runs.values()) {
      const place = run.places.get(current);
      if (place) {
        picks.set(run.key, place.unit);
        current = run.layers[0][place.position];
      }
    }
    return { layer: current, picks };
  }

  /** The same for a module. */
  standInModule(path) {
    const picks = new Map();
    let current = path;
    for (const run of this.runs.values()) {
      const unit = run.paths.findIndex((paths) => paths.some((block) => isWithin(current, block)));
      if (unit >= 0) {
        picks.set(run.key, unit);
        current = run.movePath(current, unit, 0);
      }
    }
    return { path: current, picks };
  }
}

class Run {
  constructor(data) {
    Object.assign(this, data);
    this.places = new Map();
    for (const [unit, layers] of data.layers.entries()) {
      for (const [position, layer] of layers.entries()) this.places.set(layer, { unit, position });
    }
  }

  moveLayer(layer, unit) {
    const place = this.places.get(layer);
    return place ? this.layers[unit][place.position] : layer;
  }

  movePath(path, from, to) {
    const block = this.paths[from].findIndex((candidate) => isWithin(path, candidate));
    return block < 0 ? path : this.paths[to][block] + path.slice(this.paths[from][block].length);
  }
}

function reachable(start, next) {
  const found = new Set(start);
  for (const layer of found) {
    for (const other of next(layer)) found.add(other);
  }
  return found;
}
