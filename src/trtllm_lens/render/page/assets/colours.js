// Colours are written into the SVG's attributes, so that an exported view needs no style sheet.

export const PALETTES = {
  light: {
    paper: "#ffffff",
    frames: ["#f8f9fb", "#f0f2f6"],
    frameLine: "#c5ccd6",
    run: "#34445e",
    ink: "#1b2330",
    soft: "#566070",
    wire: "#7d8796",
    selected: "#1b2330",
    up: "#0b84a5",
    down: "#c2410c",
    error: "#c4262e",
    warning: "#c77700",
    note: "#566070",
  },
  dark: {
    paper: "#12161d",
    frames: ["#171c25", "#1d232e"],
    frameLine: "#384253",
    run: "#9db1d1",
    ink: "#e6eaf1",
    soft: "#9ba6b7",
    wire: "#768295",
    selected: "#ffffff",
    up: "#4cc9e8",
    down: "#ff9a62",
    error: "#ff8087",
    warning: "#f2b659",
    note: "#9ba6b7",
  },
};

export const COLOURINGS = {
  kind: "by kind",
  dtype: "by compute type",
  stored: "by weight type",
  weights: "by weight bytes",
  output: "by output bytes",
  time: "by estimated time",
};

const DTYPE_HUES = {
  float32: "#d9480f",
  float16: "#2f6fdb",
  bfloat16: "#0c8f8f",
  fp8: "#8a3ffc",
  fp4: "#c2255c",
  mxfp4: "#c2255c",
  int8: "#2b9348",
  int4: "#a68a00",
};
const CHIEF_KINDS = ["GEMM", "EXPERTS", "CONVOLUTION", "EINSUM", "ATTENTION"];
const FLOAT_ORDER = ["float16", "bfloat16", "float32"];
const INDEX_HUE = "#7d8796";
const HEAT_HUE = "#e8590c";
const HEAT_SHARES = [0.92, 0.64, 0.42, 0.24, 0.1];
const TIME_SHARES = [0.2, 0.1, 0.05, 0.01, 0];

/** `share` of the first colour and the rest of the second. */
export function mix(first, second, share) {
  const channel = (colour, at) => Number.parseInt(colour.slice(at, at + 2), 16);
  const mixed = [1, 3, 5].map((at) => Math.round(channel(first, at) * share + channel(second, at) * (1 - share)));
  return `#${mixed.map((value) => value.toString(16).padStart(2, "0")).join("")}`;
}

/** A look with this fill, and text that can be read on it. */
export function filledWith(fill, stroke) {
  const [red, green, blue] = [1, 3, 5].map((at) => Number.parseInt(fill.slice(at, at + 2), 16));
  const ink = 0.299 * red + 0.587 * green + 0.114 * blue > 135 ? "#1b2330" : "#ffffff";
  return { fill, stroke, ink, soft_ink: mix(ink, fill, 0.85) };
}

function leavesOf(card) {
  return card.layer === undefined ? card.children.flatMap(leavesOf) : [card];
}

/** How each closed card is painted under a colouring, and the legend for those that were. */
export class Painter {
  constructor(network, looks, colouring, theme, step) {
    Object.assign(this, { network, looks, colouring, theme, palette: PALETTES[theme], keys: new Map() });
    this.timeIndex = Math.max(
      network.times.findIndex((time) => time.step === step),
      0,
    );
    this.time = network.times[this.timeIndex];
  }

  paint(card) {
    const look = this.looks[card.kind];
    const [order, name, colours] = card.kind === "PORT" ? this.byKind(card) : this.choose(card);
    if (card.kind !== "PORT") this.keys.set(name, { order, name, ...colours });
    return { ...look, ...colours };
  }

  choose(card) {
    if (this.colouring === "kind") return this.byKind(card);
    if (this.colouring === "weights") return this.byBytes(card.weightBytes, "no weights");
    if (this.colouring === "time") return this.byTime(card);
    if (this.colouring === "output") {
      const [result] = this.network.layers.outputs[card.members.at(-1)];
      return this.byBytes(result === undefined ? null : this.network.form(result).bytes, "not known");
    }
    const [computes, stores] = this.precisionOf(card) ?? [];
    const dtype = this.colouring === "stored" ? stores : computes;
    if (dtype) return [0, dtype, this.tint(DTYPE_HUES[dtype] ?? INDEX_HUE, 0.35)];
    return [1, this.colouring === "stored" ? "no weights" : "no arithmetic", this.tint(INDEX_HUE, 0.06)];
  }

  /** That of the card's product or attention with the most weights. Failing one, that of its widest arithmetic. */
  precisionOf(card) {
    const { kind, precision } = this.network.layers;
    const computing = leavesOf(card).filter(({ layer }) => precision[layer]);
    const isStored = ({ layer }) => this.colouring !== "stored" || precision[layer][1];
    const chief = computing.filter((leaf) => CHIEF_KINDS.includes(kind[leaf.layer]) && isStored(leaf));
    const weight = (leaf) => (chief.length ? leaf.weightBytes : FLOAT_ORDER.indexOf(precision[leaf.layer][0]));
    const candidates = chief.length ? chief : computing.filter(isStored);
    const heaviest = candidates.reduce((best, next) => (weight(next) > weight(best) ? next : best), candidates[0]);
    return precision[heaviest?.layer];
  }

  /** By the share of the step that the card's work takes in all blocks. */
  byTime(card) {
    if (!this.time) return [0, "no workload is given", this.tint(INDEX_HUE, 0.06)];
    const share = card.shares[this.timeIndex];
    if (share === null) return [9, "not timed", this.tint(INDEX_HUE, 0.4)];
    const step = TIME_SHARES.findIndex((least) => share >= least);
    const least = `${100 * TIME_SHARES[step]}%`;
    const name = TIME_SHARES[step] ? `${least} or more` : "under 1%";
    return [step, name, this.tint(HEAT_HUE, HEAT_SHARES[step])];
  }

  byKind(card) {
    const look = this.looks[card.kind];
    const order = Object.keys(this.looks).indexOf(card.kind);
    if (this.theme === "light") return [order, look.name, look];
    const hue = mix(look.stroke, "#ffffff", 0.72);
    const share =
      { ATTENTION: 0.75, MIXER: 0.6, GEMM: 0.42, COMMUNICATION: 0.36, NORM: 0.25, PORT: 0.7 }[card.kind] ?? 0.14;
    return [order, look.name, this.tint(hue, share)];
  }

  byBytes(bytes, otherwise) {
    const scale = this.network.scales[this.colouring];
    if (!bytes) return [scale.length, otherwise, this.tint(INDEX_HUE, 0.06)];
    const step = scale.findIndex(([least]) => bytes >= least);
    return [step, scale[step][1], this.tint(HEAT_HUE, HEAT_SHARES[step])];
  }

  tint(hue, share) {
    return filledWith(mix(hue, this.palette.paper, share), hue);
  }

  legend() {
    const keys = [...this.keys.values()].sort((a, b) => a.order - b.order);
    if (this.colouring !== "time" || !this.time || !keys.length) return keys;
    return [{ ...keys[0], name: `${keys[0].name} of the ${this.time.step} step (estimate)` }, ...keys.slice(1)];
  }
}
