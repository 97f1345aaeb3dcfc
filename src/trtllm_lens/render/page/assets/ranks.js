// The map of the ranks: a row for each pipeline stage, with what it holds and what it exchanges.

import { firstOf, html, link, soft, swatch } from "./dom.js";
import { counted, ranges } from "./format.js";
import { bytesPerToken } from "./memory.js";
import { visitAny } from "./visit.js";
import { topic } from "./widgets.js";

const TWIN_COLOURS = ["#2f6fdb", "#2b9348", "#8a3ffc", "#0c8f8f", "#c2255c", "#a68a00"];
const MAX_COLUMNS = 8;

export function twinsName(twins) {
  const numbers = ranges(twins.map(({ rank }) => rank));
  return twins.length > 1 ? `Ranks ${numbers}: identical` : `Rank ${numbers}`;
}

export function ranksTopic(viewer) {
  const { ranks, twins, fit } = viewer.data;
  const { stages, worldSize, layout } = viewer.rank;
  if (worldSize === 1) return null;
  const stageOf = ({ rank }) => Math.floor(rank / (worldSize / stages));
  const rows = [...new Set(ranks.map(stageOf))].map((stage) => {
    const members = ranks.filter((rank) => stageOf(rank) === stage);
    return stageRow(viewer, stage, members);
  });
  const keys = twins.map((group, index) => {
    const colour = TWIN_COLOURS[index % TWIN_COLOURS.length];
    return soft(swatch(colour, colour), twinsName(group));
  });
  const content = [
    rows,
    fit.exceeding.length > 0 &&
      html("p", { class: "is-error" }, `Too large for ${fit.gpu}: rank ${ranges(fit.exceeding)}.`),
    sharingLines(viewer.rank),
    ranks.length > 1 && firstOf(keys, 4, (key) => key),
    ranks.length < worldSize && soft(`This page holds ${ranks.length} of ${worldSize} ranks.`),
  ];
  return topic("Ranks", layout, content, true);
}

function sharingLines({ rank, worldSize, stages, expertSplit, experts, isAttentionDp }) {
  const width = worldSize / stages;
  const line = (name, ...text) => html("p", {}, html("b", {}, name), text);
  const share = width > expertSplit ? `1/${width / expertSplit} of each of ` : "";
  return [
    expertSplit > 1 &&
      line(`EP ${expertSplit}`, experts && `: rank ${rank} holds ${share}experts ${experts[0]}–${experts[1]}.`),
    isAttentionDp && line(`Attention DP ${width}`, ": each rank has all heads, and serves its own requests."),
  ];
}

/** "blocks 63–125, named 0–62" */
function blocksText({ named, offset }) {
  if (offset === null) return counted(named.length, "block");
  const own = `block${named.length > 1 ? "s" : ""} ${ranges(named.map((number) => number + offset))}`;
  return offset ? `${own}, named ${ranges(named)}` : own;
}

function rankCell(viewer, rank) {
  const group = viewer.data.twins.findIndex((twins) => twins.some((twin) => twin.rank === rank.rank));
  const attributes = {
    type: "button",
    id: `rank-${rank.rank}`,
    style: `--twins: ${TWIN_COLOURS[group % TWIN_COLOURS.length]}`,
    class: viewer.data.fit.exceeding.includes(rank.rank) && "exceeding",
    title: [rank.memory && `~${rank.memory.total}`, rank.experts && `experts ${rank.experts.join("–")}`]
      .filter(Boolean)
      .join(", "),
    "aria-label": `Rank ${rank.rank}`,
    "aria-pressed": String(rank.rank === viewer.rank.rank),
    click: () => viewer.switchRank(rank.rank),
  };
  return html("button", attributes, rank.rank);
}

function stageRow(viewer, stage, members) {
  // A rank sends to, and receives from, those that have its own place in their stages.
  const placeOf = ({ rank }) => rank % (viewer.rank.worldSize / viewer.rank.stages);
  const shown = members.find((member) => placeOf(member) === placeOf(viewer.rank)) ?? members[0];
  const { stages, worldSize, blocks, collectives, expertSplit } = shown;
  const visit = async (position) => {
    if (shown !== viewer.rank) await viewer.switchRank(shown.rank);
    const { layers } = viewer.rank.collectives[position] ?? {};
    if (layers) visitAny(viewer, layers);
  };
  const lines = collectives.map(({ op, partners, layers }, position) =>
    soft(
      link(layers.length > 1 ? `${layers.length} × ${op}` : op, () => visit(position)),
      ` ${partners}`,
      bytesPerToken(shown, op) && html("span", { class: "bound" }, `${bytesPerToken(shown, op)} a token`),
    ),
  );
  const title = stages > 1 && html("p", {}, html("b", {}, `Stage ${stage}`), blocks && ` · ${blocksText(blocks)}`);
  const isJoined = collectives.some(({ kind }) => kind !== "SEND" && kind !== "RECEIVE");
  // With experts spread over ranks, a column holds the same experts.
  const rows = Math.ceil(members.length / MAX_COLUMNS);
  const isByExperts = expertSplit > 2 && expertSplit <= MAX_COLUMNS && members.length >= expertSplit;
  const columns = isByExperts
    ? expertSplit
    : Math.ceil(Math.max(members.length, Math.min(worldSize / stages, MAX_COLUMNS)) / rows);
  const numbers = (shift) => ranges(members.map(({ rank }) => rank + shift));
  return [
    html(
      "div",
      { class: isJoined ? "stage joined" : "stage", style: `--columns: ${columns}` },
      title,
      members.map((rank) => rankCell(viewer, rank)),
      firstOf(lines, 4, (line) => line),
    ),
    stage < stages - 1 && html("div", { class: "sends" }, `↓ ${numbers(0)} to ${numbers(worldSize / stages)}`),
  ];
}
