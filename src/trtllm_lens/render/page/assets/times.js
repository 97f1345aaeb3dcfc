// The estimated time of a step, by module.

import { html, link, soft } from "./dom.js";
import { shares, topic, withFlags } from "./widgets.js";

const HOW_TO_GET_TIMES =
  "For estimated times, write the page again with a workload, such as --input_len 1000 --output_len 200 --concurrency 32.";

async function colourByTime(viewer, step) {
  await viewer.switchStep(step);
  viewer.change((state) => Object.assign(state, { colouring: "time" }));
}

export function timeTopic(viewer) {
  const { times } = viewer.network;
  if (!times.length) return topic("Time", "no workload", soft(withFlags(HOW_TO_GET_TIMES)));
  const step = (time) => [
    html("h4", {}, time.title),
    html("p", {}, html("b", {}, time.text), ` on ${time.gpu}, bound by ${time.bound}`),
    soft(link(`Colour by ${time.step} time`, () => colourByTime(viewer, time.step))),
    shares(viewer, time.step, time.rows),
  ];
  // A recording has a network of its own for a step that runs other operators.
  const other = ["context", "generation"].find((name) => !times.some((time) => time.step === name));
  const onward =
    other &&
    viewer.data.hasSteps &&
    html(
      "p",
      {},
      link(`Show the ${other} step`, () => viewer.switchStep(other)),
    );
  const caveats = [...new Set(times.map(({ caveat }) => caveat))].map((caveat) => soft(caveat));
  return topic(
    "Time",
    times.map(({ step, text }) => html("span", {}, `${step} ${text}`)),
    [soft("A module's time is that of all its blocks, and includes its parts'."), times.map(step), onward, caveats],
  );
}
