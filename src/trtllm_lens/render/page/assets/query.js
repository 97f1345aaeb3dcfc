// A query as a person means it. Case, signs and the spelling of a number make no difference to it.

const SMALL_WORDS = new Set(
  "a an and at by find for from in inside is me of on show the to what where with".split(" "),
);
// In plain words: what people say, a config's keys, and what the two back ends call the same thing.
const SYNONYMS = [
  ["epsilon", "eps", "rms norm eps", "layer norm eps", "layer norm epsilon", "norm epsilon"],
  ["attention", "attn"],
  ["experts", "moe"],
  ["mlp", "ffn", "feed forward"],
  ["rope", "rotary"],
  ["rope theta", "rotary embedding base"],
  ["num heads", "num attention heads"],
  ["num kv heads", "num key value heads"],
  ["top k", "num experts per tok", "experts per token"],
  ["num experts", "number of experts", "num local experts", "n routed experts"],
];

// "block 37", "block37", "layer_37", "layers[37]", "layers.37", "37th block".
const BLOCK_NAMED = /(?<![a-z])(?:blocks?|layers?)[\s._[#-]*(\d+)(?!\d)|\b(\d+)(?:st|nd|rd|th) (?:block|layer)\b/g;
const SMALL_NUMBER = /(?<![\w.])(?:\d+(?:\.\d+)?e[-+]?\d+|0\.000\d+)(?!\w)/g;
const GROUPED_NUMBER = /(?<![\w,])\d{1,3}(?:,\d{3})+(?!\d)/g;

function lowered(text) {
  return text
    .normalize("NFKC")
    .toLowerCase()
    .replace(/['’]s\b/g, "");
}

/** The words and numbers of a text, with one space between them. */
export function plain(text) {
  return lowered(text)
    .replace(SMALL_NUMBER, (number) => Number(number).toExponential())
    .replace(GROUPED_NUMBER, (number) => number.replaceAll(",", ""))
    .replace(/[^\p{L}\p{N}×]+/gu, " ")
    .trim();
}

/** Plain words as a pattern in which `top-k`, `top_k` and `TopK` are one. Only two numbers must stay apart. */
export function spelled(words) {
  const signs = words.match(/\d+(?: \d+)*|[^ ]/gu);
  return signs.join(" ?");
}

/** `whole` is all of it in plain words, `blocks` the numbers that it calls blocks, and `words` the rest that count. */
export function readQuery(query) {
  const blocks = [];
  const rest = lowered(query).replace(BLOCK_NAMED, (_, after, before) => {
    blocks.push(Number(after ?? before));
    return " ";
  });
  const words = rest
    .split(/[\s=]+/)
    .map(plain)
    .filter((word) => word && !SMALL_WORDS.has(word));
  return { typed: lowered(query).trim(), whole: plain(query), blocks, words };
}

/** The other words that mean the same. */
export function synonymsOf(word) {
  return SYNONYMS.find((words) => words.includes(word))?.filter((other) => other !== word) ?? [];
}
