// What test_figures.py asks of an open page, after probe.js: every card with its panel, and whether search finds them.

const { one, all, click } = window.probe;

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

/** Each text of a card and of its panel. All but links come with the place that a result must have. */
function textsOf(lines, address) {
  const kind = ["layer", "tensor", "module", "card"].find((name) => name in address);
  const own = String(new URLSearchParams({ [kind]: address[kind] }));
  const rows = ["Size", "Work", "Shapes", "Attributes", "Plugin fields"]
    .flatMap(tableUnder)
    .map((row) => row.join(" "));
  const remarks = all("#panel > h2, #panel > p").filter((line) => !line.querySelector(".link, select"));
  const texts = [...lines, ...rows, ...remarks.map((line) => line.textContent)].map((text) => ({ text, own }));
  return [...texts, ...all("#panel .link").map((link) => ({ text: link.textContent }))].filter(({ text }) => text);
}

/** Laying the page out and keeping its history would be most of a walk's time, so the page is left without either. */
function walkCards() {
  const found = [];
  let address;
  document.body.style.display = "none";
  history.pushState = (_state, _title, url) => {
    address = Object.fromEntries(new URLSearchParams(url.slice(1)));
  };
  history.replaceState = history.pushState;
  eachCard((card) => {
    const trail = all("#panel h2 + p .link").map((step) => step.textContent);
    const rows = Object.fromEntries([...tableUnder("Size"), ...tableUnder("Work")]);
    const panel = { heading: one("#panel h2").textContent, trail: trail.join("."), rows, parts: tableUnder("Parts") };
    found.push({ ...card, ...panel, address, texts: textsOf(card.lines, address) });
  });
  return found;
}

/** The places of all results. */
function resultsFor(words) {
  const field = one("#search");
  field.value = words;
  field.dispatchEvent(new Event("input"));
  one("#results .link")?.click();
  return all("[role=option]").map((option) => option.dataset.place);
}

Object.assign(window.probe, { walkCards, resultsFor });
