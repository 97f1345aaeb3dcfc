// What test_navigation.py asks of an open page. It looks only at what a user sees, and returns what is wrong.

const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const query = () => new URLSearchParams(location.hash.slice(1));
const click = (element) => element.dispatchEvent(new MouseEvent("click", { bubbles: true }));
const pause = (milliseconds = 0) => new Promise((done) => setTimeout(done, milliseconds));

async function until(isTrue) {
  for (let tries = 0; !isTrue() && tries < 1000; tries++) await pause(10);
}

function inSight(element) {
  const [box, canvas] = [element, one("#canvas")].map((part) => part.getBoundingClientRect());
  return box.right > canvas.left && box.left < canvas.right && box.bottom > canvas.top && box.top < canvas.bottom;
}

function place() {
  const marked = all("#canvas .selected, #canvas .chosen");
  const box = marked[0]?.getBoundingClientRect();
  return {
    heading: one("#panel h2").textContent,
    panel: one("#panel").textContent,
    module: marked[0]?.dataset.module ?? null,
    text: marked[0] ? [...marked[0].querySelectorAll("text")].map((line) => line.textContent) : [],
    isFolded: Boolean(one(".picker")?.parentElement.contains(marked[0])),
    isInSight: marked.some(inSight),
    box: box ? { x: box.x, y: box.y, width: box.width, height: box.height } : null,
    block: Number(one(".picker text")?.textContent.match(/\d+/)[0] ?? -1),
    address: Object.fromEntries(query()),
  };
}

function search(words) {
  const field = one("#search");
  field.focus();
  field.value = words;
  field.dispatchEvent(new Event("input"));
  const results = all("[role=option]").map((option) => option.firstChild.textContent);
  field.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", bubbles: true }));
  field.blur();
  return { results, ...place() };
}

function choose(id, value) {
  one(id).value = value;
  one(id).dispatchEvent(new Event("change", { bubbles: true }));
}

/** Without a pause, in which the browser would paint: that would be most of a walk's time. */
async function returnTo(address) {
  if (location.hash === address) return;
  const { firstChild } = one("#canvas > svg > g");
  history.replaceState(null, "", address);
  window.dispatchEvent(new PopStateEvent("popstate"));
  for (let turns = 0; turns < 50; turns++) await null;
  await until(() => !firstChild.isConnected);
}

/** Open the lists that hold more links. Some are filled only then. */
function links(side) {
  const closed = all(`${side} details:not([open])`);
  for (const list of closed) {
    list.open = true;
    list.dispatchEvent(new Event("toggle"));
  }
  return closed.length ? links(side) : all(`${side} .link`);
}

/** Why a link with this text, followed from `before`, should not have led to `after`. */
function misled(text, before, after, isInFewBlocks) {
  const fusion = all("#sidebar .row[open] > summary > :first-child").some((title) => title.textContent === text);
  if (fusion) return null;
  if (!after.isInSight && one("#undrawn").hidden) return "marks nothing in sight, and does not say why";
  const [, op, path] = text.match(/^(.*) in (\S+)$/) ?? [];
  const trail = all("#panel h2 + p .link").map((step) => step.textContent);
  if (op && !(after.heading === op && trail.join(".").endsWith(path))) return `shows ${after.heading} in ${trail}`;
  const [, collective] = text.match(/^\d+ × (.*)$/) ?? [];
  if (collective && !after.panel.includes(collective)) return `shows ${after.heading}`;
  const isForm = /^\w+ \[/.test(text);
  if (isForm && after.heading !== text) return `shows ${after.heading}`;
  const pattern = text.includes("*") && new RegExp(text.split(" ")[0].replaceAll("*", "\\d+"));
  if (pattern && !pattern.test(`${trail.join(".")} ${after.panel}`)) return `shows ${trail}`;
  if (after.address.rank !== before.address.rank) return null;
  const named = text.match(/(?:layers?\.|past_key_value_|^)(\d+)(?=\.|$)/)?.[1];
  if (op && op !== "constant" && named && after.isFolded)
    return after.block === Number(named) ? null : `is in ${after.block}`;
  // A link leaves the block only for something that it names or that one block alone has, or for what the block before hands over.
  const isNamed = named !== undefined || (text.includes(".") && !pattern && after.panel.includes(text));
  const isKept = after.block === before.block || (isForm && after.block === before.block - 1);
  // A recorded norm is drawn in the block before its own, which applies it.
  const isLent = /norm$/.test(text) && !trail.some((step) => /^\d+$/.test(step) && Number(step) !== before.block);
  return isKept || isNamed || isLent || isInFewBlocks
    ? null
    : `leaves block ${before.block} for ${after.heading} in ${after.block}`;
}

/** Follow each distinct link of the sidebar, and of the panel for every card and label in every module. */
async function walkLinks() {
  const [problems, seen] = [[], new Set()];
  const follow = async (side) => {
    const [home, before] = [location.hash, place()];
    // A link still works when the panel has moved on, so the walk goes back only if it has left the block.
    for (const [index, link] of links(side).entries()) {
      const text = link.textContent;
      if (seen.has(side === "#sidebar" ? index : text)) continue;
      seen.add(side === "#sidebar" ? index : text);
      const isAway = link.closest(".stage") && !link.closest(".stage").querySelector("[aria-pressed=true]");
      const { firstChild } = one("#canvas > svg > g");
      link.click();
      if (isAway) await until(() => !firstChild.isConnected);
      const after = place();
      const isInFewBlocks = /^in 1 block\b/.test(link.closest(".share")?.lastChild.textContent ?? "");
      const problem = misled(text, before, after, isInFewBlocks);
      if (problem) problems.push(`${text}, from ${before.heading}: ${problem}`);
      if (isAway || after.block !== before.block || after.address.shapes) await returnTo(home);
    }
    await returnTo(home);
  };
  await follow("#sidebar");
  // Each module is closed again once it has been seen, since a small drawing is quick to draw.
  const visited = new Set();
  const selectorOf = ({ dataset }) =>
    dataset.key ? `[data-key="${dataset.key}"]` : `[data-tensor="${dataset.tensor}"]`;
  const visitAll = async () => {
    const fresh = [...new Set(all(".card, .label").map(selectorOf))].filter((selector) => !visited.has(selector));
    for (const selector of fresh) visited.add(selector);
    for (const selector of fresh) {
      const part = one(selector);
      const lines = [...part.querySelectorAll("text")].map((line) => line.textContent);
      click(part);
      const { heading, panel } = place();
      if (part.matches(".label") && !heading.endsWith(lines[0].replace("read as ", "")))
        problems.push(`the label ${lines} opens ${heading}`);
      const weight = lines.find((line) => /^[^[ ]+ {2}.*\] {2}\d/.test(line))?.split("  ")[0];
      if (weight && !panel.includes(weight)) problems.push(`${heading} names ${weight}, and its panel does not`);
      await follow("#panel");
      if (part.querySelector("circle")) {
        await visitAll();
        click(one(selector));
      }
    }
  };
  await visitAll();
  return { problems, followed: seen.size };
}

await until(() => one("#panel h2") || !one("#failure").hidden);
const errors = one("#failure").hidden ? [] : [one("#failure").textContent];
window.addEventListener("error", (event) => errors.push(event.message));
window.addEventListener("unhandledrejection", (event) => errors.push(String(event.reason)));
window.probe = { one, all, click, pause, until, inSight, place, search, choose, walkLinks, errors };
