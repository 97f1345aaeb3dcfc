// Which entries of the catalogue a search finds, and in what order.
// An entry is found by the query as it stands, or by each of the query's words in any order.

import { plain, readQuery, spelled, synonymsOf } from "./query.js";

// The cost of a word that is all of a name, is in a name, in the module's path, on the card, or only in the panel.
const [IS_CALLED, IS_NAME, IN_NAME, IN_PATH, ON_CARD, IN_PANEL] = [-1, 0, 2, 3, 4, 8];
const NOWHERE = Number.POSITIVE_INFINITY;
const BLOCK_NUMBER = /(?<=^|[._])\d+(?=\.|$)/g;

const plainLines = new Map();

/** The path of the outermost numbered block that a module is in. */
export function blockOf(path) {
  return path.match(/^.*?(^|[._])\d+(?=\.|$)/s)?.[0];
}

/** Plain words, a text to a line. Most texts recur in every block. */
function joined(texts = []) {
  const line = (text) => plainLines.get(text) ?? plainLines.set(text, plain(text)).get(text);
  return texts.filter(Boolean).map(line).join("\n");
}

function textsOf(entry) {
  entry.texts ??= {
    title: `.${entry.title.toLowerCase()}`,
    names: joined(entry.names),
    aliases: joined(entry.aliases),
    path: joined([entry.path]),
    lines: joined(entry.lines),
    settings: joined(entry.settings),
    facts: joined(entry.facts),
    blocks: (entry.path.match(BLOCK_NUMBER) ?? []).map(Number),
  };
  return entry.texts;
}

function tester(pattern) {
  const expression = new RegExp(pattern, "mu");
  return (text) => expression.test(text);
}

/**
 * Whether a text has these words, and whether one of its lines is no more than them.
 * Unless `isLoose`, a number at their end must be whole: `layers.3` is not in `layers.37`.
 */
function finders(words, isLoose) {
  const others = synonymsOf(words);
  const inside = /^\d/.test(words) ? `(?<!\\d)${words}` : words;
  const end = /\d$/.test(words) && !isLoose ? "(?!\\d)" : "";
  const has = [`(?:(?<![^ \\n])${spelled(words)}|${inside})${end}`, ...others.map((other) => `\\b${other}\\b`)];
  return { has: tester(has.join("|")), is: tester(`^(?:${[spelled(words), ...others].join("|")})$`) };
}

function wordCost(word, isLoose) {
  const { has, is } = finders(word, isLoose);
  // A number among other words is never a layer's serial number, nor one of its fields.
  const mayBeInPanel = isLoose || !/^\d+$/.test(word);
  return ({ names, path, lines, settings, facts }) => {
    if (has(names)) return is(names) ? IS_NAME : IN_NAME;
    if (has(path)) return IN_PATH;
    if (has(lines)) return ON_CARD;
    return mayBeInPanel && (has(settings) || has(facts)) ? IN_PANEL : NOWHERE;
  };
}

/** The query as it stands. A text that is no more than the query comes before one that holds it. */
function phraseCost({ typed, whole }) {
  const { has, is } = finders(whole, false);
  const within = (text, cost) => (has(text) ? cost - Number(is(text)) : NOWHERE);
  return ({ title, names, aliases, lines, settings, facts }) => {
    if (is(names) || is(aliases) || title.endsWith(`.${typed}`)) return IS_CALLED;
    return Math.min(
      within(names, IN_NAME),
      within(lines, ON_CARD),
      within(settings, IN_PANEL - 2),
      within(facts, IN_PANEL),
    );
  };
}

function blockCost(number) {
  return ({ blocks }) => (blocks[0] === number ? IS_NAME : blocks.includes(number) ? IN_PATH : NOWHERE);
}

/** The pattern of a setting's name up to its value. */
function fieldPattern(field) {
  return `(?<![^ \\n])(?:${[spelled(field), ...synonymsOf(field)].join("|")}) `;
}

function settingCost(field, value) {
  const has = tester(`${fieldPattern(field)}${value}$`);
  return ({ settings }) => (has(settings) ? ON_CARD : NOWHERE);
}

/**
 * Whether a term ends the name of a setting. A number beside it is then its value.
 * A single word that is also in something's own name is taken for that.
 */
function isField(term, texts) {
  const [ends, { has }] = [tester(`${fieldPattern(term)}\\d`), finders(term, false)];
  const isName = !term.includes(" ") && texts.some(({ names }) => has(names));
  return /\D/.test(term) && texts.some(({ settings }) => ends(settings)) && !isName;
}

/** Whether a query has a number among its words just as the page shows it. That number is then no block's. */
function isQuoted({ whole, words }, texts) {
  const { has, is } = finders(whole, false);
  const hasNumber = words.length > 1 && words.some((word) => /^\d+$/.test(word));
  return hasNumber && texts.some(({ lines, settings, facts }) => has(lines) || has(settings) || is(facts));
}

/** Words that are together a name, such as "linear attention", or a setting's, such as "kv heads", count as one. */
function asTerms(words, texts) {
  if (words.length < 2) return words;
  const numbers = words.filter((word) => /^\d+$/.test(word));
  const field = words.filter((word) => !numbers.includes(word)).join(" ");
  if (numbers.length === 1 && isField(field, texts)) return [field, ...numbers];
  const { is } = finders(words.join(" "), false);
  return texts.some(({ names }) => is(names)) ? [words.join(" ")] : words;
}

/** A function for each thing that the query asks, which gives what an entry's texts cost for it. */
function demands(query, texts, offset, isLoose) {
  const [blocks, words] = [query.blocks, asTerms(query.words, texts)];
  const numbers = new Set(texts.flatMap((own) => own.blocks));
  const blockFor = (number) => [number, number - offset].find((candidate) => numbers.has(candidate));
  const demand = (word, place) => {
    if (!/^\d+$/.test(word)) return wordCost(word, isLoose);
    const field = [words[place - 1], words[place + 1]].find((beside) => beside && isField(beside, texts));
    if (field) return settingCost(field, word);
    const block = blocks.length ? undefined : blockFor(Number(word));
    return block === undefined ? wordCost(word, isLoose && words.length === 1) : blockCost(block);
  };
  return [...blocks.map((number) => blockCost(blockFor(number) ?? -1)), ...words.map(demand)];
}

/**
 * The entries that match, best first. Identical blocks give one result, which is the one at the least `distance`.
 * A later pipeline stage may number its blocks from 0, and then the model's block `offset` is its first.
 */
export function findEntries(entries, typed, distance, offset) {
  const query = readQuery(typed);
  if (!query.whole) return [];
  const texts = entries.map(textsOf);
  const asPhrase = phraseCost(query);
  const scored = (isLoose) => {
    const costs = isQuoted(query, texts) ? [] : demands(query, texts, offset, isLoose);
    const byWords = (own) =>
      costs.reduce((sum, cost) => (sum === NOWHERE ? sum : sum + cost(own)), costs.length ? 0 : NOWHERE);
    const all = entries.map((entry) => ({ entry, cost: Math.min(asPhrase(entry.texts), byWords(entry.texts)) }));
    return all.filter(({ cost }) => cost !== NOWHERE);
  };
  let matches = scored(false);
  if (!matches.length) matches = scored(true); // The last word may still be being typed.

  const depth = ({ entry }) => entry.path.split(".").length;
  for (const match of matches) match.distance = distance(match.entry);
  matches.sort(
    (a, b) => a.cost - b.cost || a.entry.order - b.entry.order || a.distance - b.distance || depth(a) - depth(b),
  );
  const results = new Map();
  for (const { entry } of matches) {
    if (!results.has(entry.alike)) results.set(entry.alike, { ...entry, copies: new Set(), query });
    results.get(entry.alike).copies.add(entry);
  }
  return [...results.values()];
}

/** The text that a result was found by, where its title and detail do not show that. */
export function reasonFor({ title, detail, names, lines = [], settings = [], facts = [], query }) {
  const shown = plain(`${title} ${detail}`);
  const unseen = query.words
    .filter((word) => /\D/.test(word))
    .map((word) => finders(word, true).has)
    .filter((has) => !has(shown));
  const texts = [...names, ...lines, ...settings, ...facts].filter(Boolean);
  const first = (has) => texts.find((text) => has(plain(text)));
  return (
    unseen.length > 0 && (first(finders(query.whole, false).has) ?? first((text) => unseen.some((has) => has(text))))
  );
}
