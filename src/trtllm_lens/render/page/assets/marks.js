// Findings and an overlay's marks, each with the layers that it is about.

import { lineage } from "./cards.js";
import { isWithin } from "./format.js";
import { fitsPath } from "./visit.js";

const SEVERITY_PRIORITY = { error: 3e9, warning: 2e9, note: 1e9 };

export function holdsOn(finding, { rank }) {
  return finding.ranks.length === 0 || finding.ranks.includes(rank);
}

/** A finding's layers in this rank: those that the rank's own checks name, or else the work of its very module. */
export function findingLayers(finding, rank, ranks) {
  if (!holdsOn(finding, rank)) return [];
  const own = rank.faults.find(([code, message]) => code === finding.code && message === finding.message);
  if (own) return own[2];
  const first = ranks.find((other) => other.rank === finding.ranks[0]);
  if (finding.layers.length && (first ?? rank).digest === rank.digest) return finding.layers;
  const { layers, working } = rank.network;
  return finding.module ? working.filter((layer) => fitsPath(finding.module, layers.module[layer])) : [];
}

function groupNote({ title, name }) {
  return name ? `${title} ${name}` : title;
}

/** Every mark of a rank: `{layers, note, priority}` with a `colour` or a `finding`. */
export function collectMarks(rank, ranks, findings) {
  const { overlay, network } = rank;
  const inModule = (path) => network.live.filter((layer) => isWithin(network.layers.module[layer], path));
  const marks = [
    ...findings.map((finding) => ({
      finding,
      note: finding.code,
      priority: SEVERITY_PRIORITY[finding.severity],
      layers: findingLayers(finding, rank, ranks),
    })),
    ...overlay.layers.map(([layer, mark]) => ({ ...mark, layers: [layer] })),
    ...overlay.modules.map(([path, mark]) => ({ ...mark, layers: inModule(path), module: path })),
    ...overlay.groups.map((group) => ({ ...group, note: groupNote(group), priority: -1, isGroup: true })),
  ];
  return marks.sort((a, b) => b.priority - a.priority);
}

/** For each card, the marks on or inside it, each with the blocks that it holds in. */
export function placeMarks(marks, tree) {
  const placed = new Map();
  for (const mark of marks) {
    const places = mark.module ? [tree.locateModule(mark.module)] : mark.layers.map((layer) => tree.locate(layer));
    for (const { card, picks } of places.filter(Boolean)) {
      for (const holder of lineage(card)) {
        if (!placed.has(holder)) placed.set(holder, new Map());
        const entries = placed.get(holder);
        if (!entries.has(mark)) entries.set(mark, { mark, isOwn: holder === card, blocks: [] });
        entries.get(mark).blocks.push(picks);
      }
    }
  }
  return placed;
}

/** A card's marks, those in the picked blocks first. The others have `elsewhere` set. */
export function marksOn(card, placed, picks) {
  const isPicked = (blocks) => card.parent.runs.every((run) => blocks.get(run.key) === (picks.get(run.key) ?? 0));
  const found = [...(placed.get(card)?.values() ?? [])].map((entry) => ({
    ...entry.mark,
    isOwn: entry.isOwn,
    elsewhere: !entry.blocks.some(isPicked),
  }));
  const here = found.filter((mark) => !mark.elsewhere);
  // A kernel that was recorded for one block holds for all that are the same.
  const borrowed = here.some((mark) => mark.isGroup) ? [] : found.filter((mark) => mark.isGroup);
  return here.length || borrowed.length ? [...here, ...borrowed.map((mark) => ({ ...mark, elsewhere: false }))] : found;
}

/** Frames around the cards of a level that are wholly in one group. A frame never takes in a card of another. */
export function groupFrames(cells, groupOf) {
  const items = cells.filter((cell) => cell.type === "item");
  const sides = (cell) => ({
    left: cell.x - cell.left,
    right: cell.x + cell.right,
    top: cell.y,
    bottom: cell.y + cell.height,
  });
  const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const groups = new Map(items.map((cell) => [cell, cell.inner ? undefined : groupOf(cell.card)]));
  const frames = [];
  for (const [cell, group] of groups) {
    if (!group) continue;
    const own = sides(cell);
    const last = frames.findLast((frame) => frame.group.note === group.note);
    const joined = last && {
      left: Math.min(last.left, own.left),
      right: Math.max(last.right, own.right),
      top: Math.min(last.top, own.top),
      bottom: Math.max(last.bottom, own.bottom),
    };
    const isForeign = (other) => groups.get(other)?.note !== group.note && meet(joined, sides(other));
    if (joined && !items.some(isForeign)) Object.assign(last, joined);
    else frames.push({ ...own, group });
  }
  return frames;
}
