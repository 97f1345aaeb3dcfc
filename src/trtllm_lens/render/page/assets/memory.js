// Whether the build fits, what the rank holds, and where its weights are. The figures come as text.

import { byId, html, link, soft, swatch, table } from "./dom.js";
import { fitsPath, linkToAny, nearestLayer } from "./visit.js";
import { shares, topic, unfold, withFlags } from "./widgets.js";

export function memoryTopic(viewer) {
  const { fit, memory } = viewer.data;
  const own = viewer.rank.memory;
  const { weightRows } = viewer.network;
  const weights = weightRows.length > 0 && [
    html("h4", {}, "Weights by module, in all blocks"),
    shares(viewer, "weights", weightRows),
  ];
  if (!own) return weights && topic("Memory", "weights only", weights);
  const hasRanks = viewer.rank.worldSize > 1;
  // The verdict is the fullest rank's, and so must be the size beside it.
  const judged = fit.gpu ? memory.find(({ rank }) => rank === fit.fullest) : own;
  const verdict = fit.gpu && html("span", { class: `pill ${fit.fits ? "is-good" : "is-error"}` }, verdictOf(fit));
  const toFullest = link(`rank ${judged.rank}`, () => viewer.switchRank(judged.rank));
  return topic(
    "Memory",
    [`${hasRanks ? `rank ${judged.rank}: ` : ""}~${judged.total}`, verdict],
    [
      fit.lines.map((line) => html("p", { class: "fit" }, withFlags(line))),
      judged.total !== own.total && soft("That is ", toFullest, ", which needs the most."),
      html("h4", {}, hasRanks ? `Rank ${own.rank}, before any KV cache` : "Before any KV cache"),
      partsOf(viewer, own),
      weights,
      own.traffic.length > 0 && [html("h4", {}, "Each collective, a token"), trafficOf(viewer, own)],
    ],
  );
}

function verdictOf({ fits, gpu }) {
  return `${fits ? "fits" : "exceeds"} ${gpu}`;
}

function partsOf(viewer, { parts, total, cache }) {
  const { layers, live, logits, heaviest, largestActivation } = viewer.network;
  const places = {
    weights: heaviest.length > 0 && (() => nearestLayer(viewer, heaviest)),
    activations:
      largestActivation.length > 0 &&
      (() => ({ tensor: layers.outputs[nearestLayer(viewer, largestActivation).layer][0] })),
    logits: logits !== null && (() => ({ tensor: logits })),
  };
  const share = ({ bytes, colour }) => html("span", { style: `flex: ${bytes} 0 2px; background: ${colour}` });
  const row = ({ name, text, colour, purpose, settings }) => {
    const title = name.replace(/^./, (letter) => letter.toUpperCase());
    const label = places[name] ? link(title, () => viewer.goTo(places[name]())) : title;
    const follows = settings.length > 0 && `Follows ${settings.join(", ")}.`;
    return [
      [
        html("span", { title: follows }, swatch(colour, colour), label),
        html("span", { class: "bound" }, purpose || follows),
      ],
      name === "activations" ? `~${text}` : text,
    ];
  };
  const attention = live.filter((layer) => layers.kind[layer] === "ATTENTION");
  return [
    html("div", { class: "bar" }, parts.map(share)),
    table([
      ...parts.map(row),
      [html("b", {}, "Total"), html("b", {}, `~${total}`)],
      cache && [linkToAny(viewer, "KV cache, a token", attention), cache],
    ]),
    soft("All but the weights are estimates."),
  ];
}

/** For the search. */
export function findableMemory({ rank, data }) {
  const visit = () => unfold(byId("topic-memory"));
  const parts = (rank.memory?.parts ?? []).map(({ name, text, purpose }) => [name, text, purpose]);
  if (rank.memory?.cache) parts.push(["KV cache", `${rank.memory.cache} a token`, ""]);
  if (data.fit.gpu) parts.push([verdictOf(data.fit), data.fit.lines[0], data.fit.lines.join(" ")]);
  return parts.map(([title, text, purpose]) => ({
    title,
    detail: `memory, ${text}`,
    names: [],
    more: [purpose],
    visit,
  }));
}

/** The bytes that each token hands to a collective, in one `module` or in any. It is empty where they are not known. */
export function bytesPerToken(rank, op, module) {
  const sizes = (rank.memory?.traffic ?? []).filter(
    (entry) => entry[0] === op && (module === undefined || fitsPath(entry[1], module)),
  );
  return [...new Set(sizes.map((entry) => entry[3]))].join(" or ");
}

function trafficOf(viewer, { traffic }) {
  const { module: modules } = viewer.network.layers;
  const row = ([op, module, count, text]) => {
    const all = viewer.rank.collectives.flatMap((entry) => (entry.op === op ? entry.layers : []));
    const inModule = all.filter((layer) => fitsPath(module, modules[layer]));
    const name = linkToAny(viewer, `${count} × ${op}`, inModule.length ? inModule : all);
    return [[name, " ", module.split(".").slice(-2).join(".")], text];
  };
  return table(traffic.map(row));
}
