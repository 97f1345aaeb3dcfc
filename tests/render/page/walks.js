// What test_figures.py asks of an open page, after probe.js: every card with its panel, and whether search finds them.

const { one, all, click, place } = window.probe;

const cellsOf = (row) => [...row.cells].map((cell) => cell.textContent);

function tableUnder(heading) {
  const next = all("#panel h3").find((one) => one.textContent === heading)?.nextElementSibling;
  return next ? [...next.querySelectorAll("tr")].map(cellsOf) : [];
}

/** Call `see` with each card selected, opening every module on the way. */
function eachCard(see) {
  const visited = new Set();
  const visitAll = () => {
    const fresh = all(".card, .frame").filter(({ dataset }) => !visited.has(dataset.key));
    for (const { dataset } of fresh) visited.add(dataset.key);
    for (const { dataset } of fresh) {
      const find = () => one(`[data-key="${dataset.key}"]`);
      const lines = [...find().querySelectorAll(":scope > text")].map((line) => line.textContent);
      const opens = find().matches(".frame") || Boolean(find().querySelector("circle"));
      const wasOpen = find().matches(".frame");
      click(find());
      const closed = wasOpen ? [...find().querySelectorAll(":scope > text")].map((line) => line.textContent) : lines;
      see({ key: dataset.key, module: find().dataset.module, lines: closed });
      if (opens && !wasOpen) visitAll();
      if (opens) click(find());
    }
  };
  visitAll();
}

function walkFigures() {
  const found = [];
  eachCard((card) => {
    const { address, heading } = place();
    const trail = all("#panel h2 + p .link").map((step) => step.textContent);
    const blocks = all("#panel select option").map((option) => option.textContent);
    const rows = Object.fromEntries([...tableUnder("Size"), ...tableUnder("Work")]);
    found.push({ ...card, address, heading, trail: trail.join("."), blocks, rows, parts: tableUnder("Parts") });
  });
  return found;
}

/** Each text of a card and of its panel, with the `place` that a result must have, or the `link` that it must be. */
function walkTexts() {
  const found = [];
  eachCard(({ lines }) => {
    const { address, heading } = place();
    const kind = ["layer", "tensor", "module", "card"].find((name) => name in address);
    const own = String(new URLSearchParams({ [kind]: address[kind] }));
    const rows = ["Size", "Work", "Shapes", "Attributes", "Plugin fields"]
      .flatMap(tableUnder)
      .map((row) => row.join(" "));
    const remarks = all("#panel > p").filter((line) => !line.querySelector(".link, select"));
    for (const text of [...lines, heading, ...rows, ...remarks.map((line) => line.textContent)])
      found.push({ text, own });
    for (const link of all("#panel .link")) found.push({ text: link.textContent });
  });
  return found.filter(({ text }) => text);
}

/** The places of all results. */
function resultsFor(words) {
  const field = one("#search");
  field.value = words;
  field.dispatchEvent(new Event("input"));
  one("#results .link")?.click();
  return all("[role=option]").map((option) => option.dataset.place);
}

Object.assign(window.probe, { walkFigures, walkTexts, resultsFor });
