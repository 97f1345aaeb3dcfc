// What is said of a layer, a tensor, a module or a card. The panel shows it, and the search finds it.
// Every figure comes as the text that is shown. Nothing here adds or rounds.

import { actualLayer } from "./cards.js";
import { bytesPerToken } from "./memory.js";
import { shortPath } from "./visit.js";

/** "add in layers.37.mlp" */
export function layerTitle({ layers }, layer) {
  const where = shortPath(layers.module[layer]);
  return layers.op[layer] + (where ? ` in ${where}` : "");
}

/** `work`, `attrs` and `fields` are rows of a name and a value, as they are on this rank. */
export function layerDetails(rank, layer) {
  const { layers, times } = rank.network;
  const settings = layers.settings[layer];
  const place = rank.places[layer];
  const own = new Map(place?.fields);
  const placed = (rows = []) => rows.map(([name, value]) => [name, own.get(name) ?? value]);
  const [computes, stores] = layers.precision[layer] ?? [];
  const timeRows = (time) =>
    time.sheets[time.layers[layer]] ?? (time.untimed.includes(layer) ? [[time.subject, "not timed"]] : []);
  const collective = rank.collectives.find((entry) => entry.layers.includes(layer));
  const traffic = collective && bytesPerToken(rank, collective.op, layers.module[layer]);
  const work = [
    computes && ["Computes in", computes],
    stores && ["Weights stored in", stores],
    traffic && ["Bytes a token", traffic],
    ...times.flatMap(timeRows),
  ];
  return {
    caption: `${layers.name[layer]} · ${layers.type[layer]}`,
    summary: place?.summary ?? settings.summary ?? settings.value ?? "",
    work: work.filter(Boolean),
    attrs: placed(settings.attrs),
    fields: placed(settings.fields),
  };
}

/** The logits are as large as Memory says: it knows what the run time makes of them. */
export function tensorDetails({ network, memory }, tensor) {
  const { dtype, shape, size, points } = network.form(tensor);
  const weight = network.weights.get(tensor);
  const port = network.inputs.has(tensor) ? "Input" : network.outputs.has(tensor) ? "Output" : "Tensor";
  const reserved = tensor === network.logits && memory?.parts.find(({ name }) => name === "logits");
  const rows = [
    [points.length ? "Bytes at max" : "Bytes", reserved ? reserved.text : size],
    weight && ["Parameters", weight.parameters],
    weight?.packed && ["Packed values", weight.packed],
  ];
  const role = weight ? "Weight" : port;
  const name = weight?.name ?? network.tensors.name[tensor];
  const remark = reserved ? reserved.purpose : "";
  return { role, name, form: `${dtype} ${shape}`, size: rows.filter(Boolean), remark, shapes: shapeRows(points) };
}

function shapeRows(points) {
  const names = ["min", "opt", "max"];
  if (points.length > 1)
    return [["profile", ...names], ...points.map((shapes, profile) => [String(profile), ...shapes])];
  return points.flatMap((shapes) => names.map((name, point) => [name, shapes[point]]));
}

export function moduleSheet(network, path) {
  return network.sheets[network.moduleSheets.get(path)];
}

/** For a card that is no module. */
export function cardSheet(network, card, picks) {
  const first = actualLayer(card.parent, card.members[0], picks);
  return network.sheets[card.sheets[first] ?? Object.values(card.sheets)[0]];
}
