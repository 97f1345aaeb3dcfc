// The legend, and the current view as an SVG file that stands alone.

import { html, svg } from "./dom.js";
import { text } from "./draw.js";

const SHEET_MARGIN = 28;
const SHEET_MIN_WIDTH = 720;
const KEY_ROOM = 46;

function textWidth(content, size, family) {
  const ruler = html("canvas").getContext("2d");
  ruler.font = `${size}px ${family}`;
  return ruler.measureText(content).width;
}

export function legendKeys({ drawing, rank }) {
  const { palette, painter, reach } = drawing;
  const line = (name, colour) => ({ name, fill: colour, stroke: colour });
  return [
    ...painter.legend(),
    ...rank.overlay.legend.map(({ note, colour, fill }) => ({
      name: note,
      fill: fill ? colour : palette.paper,
      stroke: colour,
    })),
    ...(reach ? [line("upstream", palette.up), line("downstream", palette.down)] : []),
  ];
}

export function exportSvg(viewer) {
  const { drawing, rank, data } = viewer;
  const { palette } = drawing;
  const inner = Math.max(drawing.width, SHEET_MIN_WIDTH, textWidth(rank.source, 12, data.family));
  const step = data.hasSteps || data.step === "generation" ? data.step : null;
  const captions = [rank.deployment, rank.figures, rank.source]
    .filter(Boolean)
    .map((line, row) => text(line, 0, 41 + 17 * row, 12, palette.soft));
  let [x, y] = [0, 40 + 17 * captions.length];
  const keys = legendKeys(viewer).map(({ name, fill, stroke }) => {
    const needed = KEY_ROOM + textWidth(name, 11, data.family);
    if (x > 0 && x + needed > inner) [x, y] = [0, y + 20];
    const key = [
      svg("rect", { x, y, width: 20, height: 12, rx: 3, fill, stroke }),
      text(name, x + 26, y + 10, 11, palette.ink),
    ];
    x += needed;
    return key;
  });
  const top = y + 30;
  const [width, height] = [inner, top + drawing.height].map((size) => Math.ceil(size) + 2 * SHEET_MARGIN);
  const graph = drawing.element.cloneNode(true);
  graph.setAttribute("transform", `translate(${(inner - drawing.width) / 2} ${top})`);
  // The areas that catch clicks are "transparent", which some SVG programs paint black.
  for (const area of graph.querySelectorAll('[fill="transparent"]')) area.remove();
  const sheet = svg(
    "svg",
    { width, height, viewBox: `0 0 ${width} ${height}`, "font-family": data.family },
    svg("rect", { width, height, fill: palette.paper }),
    svg(
      "g",
      { transform: `translate(${SHEET_MARGIN} ${SHEET_MARGIN})` },
      text(
        `${data.name}, rank ${rank.rank} of ${rank.worldSize}${step ? `, ${step} step` : ""}`,
        0,
        18,
        20,
        palette.ink,
        { "font-weight": "bold" },
      ),
      captions,
      keys,
      graph,
    ),
  );
  sheet.setAttributeNS("http://www.w3.org/XML/1998/namespace", "xml:space", "preserve");
  const file = new Blob([new XMLSerializer().serializeToString(sheet)], { type: "image/svg+xml" });
  const href = URL.createObjectURL(file);
  html("a", { href, download: `rank${rank.rank}${step ? `-${step}` : ""}-view.svg` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
