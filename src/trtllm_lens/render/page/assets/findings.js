// The findings: their count, and the list.

import { byId, html, link, soft } from "./dom.js";
import { counted, ranges } from "./format.js";
import { findingLayers, holdsOn } from "./marks.js";
import { fitsPath, shortPath, visitAny } from "./visit.js";
import { fold, labelled, topic, unfold, withFlags } from "./widgets.js";

const FIRST_FINDINGS = 5;

export function findingEntry({ severity, code, message, fix }, ...more) {
  return html(
    "div",
    { class: `entry ${severity}` },
    html("div", { class: "severity" }, `${severity} · ${code}`),
    html("p", {}, withFlags(message)),
    fix && labelled("Fix:", withFlags(fix)),
    more,
  );
}

export function findingCount({ findings, memory }) {
  const counts = ["error", "warning", "note"].flatMap((severity) => {
    const count = findings.filter((finding) => finding.severity === severity).length;
    return count ? html("span", { class: `pill is-${severity}` }, counted(count, severity)) : [];
  });
  return counts.length ? counts : memory.length ? html("span", { class: "pill is-good" }, "none") : "not checked";
}

/** Go to its layer, in this rank if it is there. One that is about no layer, such as lost blocks, leads to its module. */
async function visitFinding(viewer, finding) {
  const { ranks, networkOf } = viewer.data;
  for (const rank of new Set([viewer.rank, ...ranks])) {
    if (!holdsOn(finding, rank)) continue;
    rank.network = await networkOf(rank);
    const layers = findingLayers(finding, rank, ranks);
    const module = [...rank.network.modules.keys()].find((path) => fitsPath(finding.module, path));
    if (layers.length || module) {
      if (rank !== viewer.rank) await viewer.switchRank(rank.rank);
      if (layers.length) visitAny(viewer, layers);
      else viewer.goTo({ module });
      return;
    }
  }
}

/** For the search: each finding by its code and its words, and what was not checked. */
export function findableFindings(viewer) {
  const { findings, notChecked } = viewer.data;
  const found = findings.map((finding, index) => ({
    title: `${finding.severity} · ${finding.code}`,
    detail: finding.message,
    names: [finding.code],
    more: [finding.message, finding.fix && `Fix: ${finding.fix}`],
    visit: async () => {
      await visitFinding(viewer, finding);
      unfold(byId(`finding-${index}`));
    },
  }));
  const visit = () => unfold(byId("not-checked"));
  return [
    ...found,
    ...notChecked.map((line) => ({ title: "Not checked", detail: line, names: [], more: [line], visit })),
  ];
}

export function findingsTopic(viewer) {
  const { findings, memory, notChecked, ranks } = viewer.data;
  const entry = (finding, index) => {
    const isPlaced = finding.layers.length > 0 || finding.module;
    const isPartial = finding.ranks.length > 0 && finding.ranks.length < ranks.length;
    const made = findingEntry(
      finding,
      isPlaced && link(shortPath(finding.module) || "Show the layer", () => visitFinding(viewer, finding)),
      isPartial && soft(`On rank ${ranges(finding.ranks)}`),
    );
    return html("div", { id: `finding-${index}` }, made);
  };
  const none = soft(memory.length ? "The checks found nothing." : "No checks were run for this page.");
  const skipped = notChecked.map((line) => soft(withFlags(line)));
  const entries = findings.map(entry);
  const rest = entries.slice(FIRST_FINDINGS);
  const content = [
    findings.length ? entries.slice(0, FIRST_FINDINGS) : none,
    rest.length > 0 && fold("more-findings", `${rest.length} more`, rest),
    skipped.length > 0 && fold("not-checked", "Not checked", skipped),
  ];
  const isGrave = findings.some(({ severity }) => severity !== "note");
  return topic("Findings", findingCount(viewer.data), content, isGrave);
}
