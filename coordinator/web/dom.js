// Builds and updates elements. Data only ever becomes text nodes and attribute values, never markup.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return element;
}

export const html = (tag, attributes, ...children) => build(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Makes `shown` look like `wanted` with as few changes as it can, so focus, selection and typing survive.
export function patchChildren(shown, wanted) {
  const [olds, news] = [[...shown.childNodes], [...wanted.childNodes]];
  const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const keyed = new Map(olds.filter((node) => node.dataset?.key).map((node) => [identity(node), node]));
  const unkeyed = olds.filter((node) => !node.dataset?.key);
  const kept = news.map((node) => {
    const old = node.dataset?.key ? keyed.get(identity(node)) : unkeyed.shift();
    keyed.delete(identity(node));
    return old && identity(old) === identity(node) ? patch(old, node) : node;
  });
  const stays = new Set(kept);
  olds.filter((node) => !stays.has(node)).forEach((node) => node.remove());
  let next = shown.firstChild;
  for (const node of kept) {
    if (node === next) next = next.nextSibling;
    else shown.insertBefore(node, next);
  }
}

function patch(shown, wanted) {
  if (shown.nodeType === Node.TEXT_NODE) {
    if (shown.data !== wanted.data) shown.data = wanted.data;
    return shown;
  }
  for (const name of shown.getAttributeNames()) if (name !== "open" && !wanted.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  patchChildren(shown, wanted);
  return shown;
}

export const section = (title, ...children) => html("section", { "data-key": title }, html("h2", null, title), children);

// A title that starts with # is that of a column of numbers. A row may have a `key`, which stays with its elements.
export function table(titles, rows) {
  const kind = (column) => ({ class: titles[column].startsWith("#") && "number" });
  const head = titles.map((title, column) => html("th", { scope: "col", ...kind(column) }, title.replace("#", "")));
  const line = (row) => html("tr", { "data-key": row.key }, row.map((cell, column) => html("td", kind(column), cell)));
  return html("div", { class: "scrolls" }, html("table", null, html("thead", null, html("tr", null, head)), html("tbody", null, rows.map(line))));
}

export const count = (number) => number.toLocaleString("en");
export const percent = (part, whole) => (whole > 0 ? `${Math.floor((100 * part) / whole)}%` : "–");

export function bytes(number) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(number, 1)) / 10));
  return `${(number / 1024 ** power).toFixed(power === 0 ? 0 : 1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(seconds) {
  if (seconds > 0 && seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes} min ${Math.floor(seconds % 60)} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}
