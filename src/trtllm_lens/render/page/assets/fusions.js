// What is fused and what is not, as `trtllm-lens fusions` says it.

import { firstOf, html, link, soft } from "./dom.js";
import { linkToAny, shortPath, visitAny } from "./visit.js";
import { fold, labelled, topic, unfold, withFlags } from "./widgets.js";

const STATE_CLASSES = { applied: "is-good", partly: "is-warning", "not applied": "is-warning" };

function layersAt(places) {
  return places.flatMap(([, layers]) => layers);
}

/** A flag is the whole build's, so it was tried on one rank for all. */
function remedyOf(viewer, fusion) {
  const tried = viewer.data.ranks.map((rank) => rank.tried[fusion.name]).find(Boolean);
  return (fusion.remedy.length > 0 && tried) || { lines: fusion.remedy };
}

function remedyLine([label, text]) {
  const name = label.replace(/^./, (letter) => letter.toUpperCase());
  if (label === "flags:")
    return labelled(
      name,
      text.split(/ (?=--)/).map((flag) => [html("code", {}, flag), " "]),
    );
  return label ? labelled(name, withFlags(text)) : soft(withFlags(text));
}

function fusionRow(viewer, fusion) {
  const { lines, change } = remedyOf(viewer, fusion);
  const places = (label, found) =>
    found.length > 0 &&
    labelled(
      label,
      firstOf(found, 3, ([name, layers]) => [linkToAny(viewer, shortPath(name), layers), " "]),
    );
  const state = fusion.state === "applied" ? `× ${fusion.count}` : fusion.state;
  const heading = [
    html(
      "span",
      {},
      fusion.title.split(/(?<=\+)/).map((part) => [part, html("wbr")]),
    ),
    fusion.isRelevant && html("span", { class: `pill ${STATE_CLASSES[fusion.state] ?? "is-note"}` }, state),
    change && html("span", { class: "soft gain" }, change),
  ];
  const content = [
    soft(fusion.meaning),
    places("Fused in:", fusion.fused),
    places("Apart in:", fusion.apart),
    fusion.reason && labelled("Why:", withFlags(fusion.reason)),
    lines.map(remedyLine),
    fusion.doubts.map((doubt) => soft(`Not checked: ${doubt}.`)),
  ];
  return fold(`fusion-${fusion.name}`, heading, content, { kind: "row" });
}

export function fusionsTopic(viewer) {
  const { times } = viewer.network;
  const savingOf = (fusion) => (fusion.count ? 2 : (remedyOf(viewer, fusion).saving ?? -1));
  const fusions = [...viewer.network.fusions].sort((a, b) => savingOf(b) - savingOf(a));
  if (!fusions.length) return null;
  const rows = (isMeant) => fusions.filter(isMeant).map((fusion) => fusionRow(viewer, fusion));
  const later = rows(({ needsRelease }) => needsRelease);
  const idle = rows(({ isRelevant, needsRelease }) => !isRelevant && !needsRelease);
  const count = (...states) => fusions.filter((fusion) => fusion.isRelevant && states.includes(fusion.state)).length;
  const counts = {
    applied: count("applied", "partly"),
    missing: count("not applied"),
    unchecked: count("not checked"),
  };
  const answer = Object.entries(counts).flatMap(([state, number]) => (number ? `${number} ${state}` : []));
  const caveats = new Set(fusions.map((fusion) => remedyOf(viewer, fusion).caveat).filter(Boolean));
  const hasFlags = fusions.some(({ remedy }) => remedy.length > 0);
  return topic("Fusions", answer.join(", ") || "none", [
    rows(({ isRelevant }) => isRelevant),
    later.length > 0 && fold("later-fusions", `${later.length} that only a later release has`, later),
    idle.length > 0 && fold("idle-fusions", `${idle.length} that the model has no use for`, idle),
    [...caveats].map((caveat) => soft(caveat)),
    hasFlags && !times.length && soft("With a workload, each flag is tried and its gain estimated. See Time."),
  ]);
}

function showFusion(fusion) {
  unfold(document.getElementById(`fusion-${fusion.name}`));
}

/** For the panel: the fusions that a layer is, or that would take it in. */
export function fusionNotes(viewer, layer) {
  return viewer.network.fusions.flatMap((fusion) => {
    const label = layersAt(fusion.fused).includes(layer)
      ? "Fused:"
      : layersAt(fusion.apart).includes(layer) && "Not fused:";
    const name = link(fusion.title, () => showFusion(fusion));
    return label ? [labelled(label, name)] : [];
  });
}

/** For the search: each fusion by its name, its words and its flags. */
export function findableFusions(viewer) {
  return viewer.network.fusions.map((fusion) => ({
    title: fusion.title,
    detail: `fusion, ${fusion.state}`,
    names: [
      fusion.name,
      fusion.fused.length ? `Fused: ${fusion.title}` : "",
      fusion.apart.length ? `Not fused: ${fusion.title}` : "",
    ],
    more: [fusion.meaning, fusion.reason ?? "", ...fusion.remedy.map(([, text]) => text).slice(0, 1)],
    visit: () => {
      const layers = layersAt([...fusion.fused, ...fusion.apart]);
      if (layers.length) visitAny(viewer, layers);
      showFusion(fusion);
    },
  }));
}
