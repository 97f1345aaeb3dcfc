// Elements are made here and nowhere else. Text only ever becomes a text node, so no name can become markup.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      node.addEventListener(name, value);
    } else if (value !== undefined && value !== null && value !== false) {
      node.setAttribute(name, value);
    }
  }
  for (const child of children.flat(Number.POSITIVE_INFINITY)) {
    if (child || child === 0) node.append(child);
  }
  return node;
}

export function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function byId(id) {
  return document.getElementById(id);
}

export function fill(node, ...children) {
  node.replaceChildren();
  filled(node, {}, children);
}

/** A long name that may wrap between its parts. */
export function breakable(name) {
  return name.split(/(?<=[./_])|(?<=[a-z])(?=[A-Z])/).map((part, index) => [index > 0 && html("wbr"), part]);
}

export function link(text, click, label = text) {
  return html("button", { type: "button", class: "link", "aria-label": label, click }, breakable(text));
}

export function soft(...children) {
  return html("p", { class: "soft" }, children);
}

export function table(rows) {
  const cells = ([head, ...rest]) => [html("th", { scope: "row" }, head), rest.map((cell) => html("td", {}, cell))];
  return html(
    "table",
    {},
    rows.filter(Boolean).map((row) => html("tr", {}, cells(row))),
  );
}

export function section(title, ...children) {
  const content = children.flat(Number.POSITIVE_INFINITY).filter(Boolean);
  return content.length ? [html("h3", {}, title), content] : [];
}

export function swatch(background, border) {
  return html("span", { class: "swatch", style: `background: ${background}; border-color: ${border}` });
}

/** The first few entries, and the rest behind a click. Those are made only then: a tensor may have hundreds of readers. */
export function firstOf(values, count, make) {
  if (values.length <= count + 1) return values.map(make);
  const more = html("details", {}, html("summary", {}, `${values.length - count} more`));
  more.addEventListener("toggle", () => filled(more, {}, values.slice(count).map(make)), { once: true });
  return [values.slice(0, count).map(make), more];
}
