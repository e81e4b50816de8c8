// Builds and updates elements. Data only ever becomes text nodes and attribute values, not markup.
//
// An attribute or a child that is false, null or undefined is left out, so `condition && child`
// makes a child optional. Children may be nested in arrays.

export function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function fill(element, attributes, children) {
  const isGiven = (value) => value !== false && value != null;
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (isGiven(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter(isGiven));
  return element;
}

export function section(title, ...children) {
  return html("section", { "data-key": title }, html("h2", null, title), children);
}

// A title that starts with # is that of a column of numbers. Each row is `{ cells, key }`, where
// the key is optional: see `patchChildren`.
export function table(titles, rows) {
  const classOf = (column) => titles[column].startsWith("#") && "number";
  const heading = (title, column) =>
    html("th", { scope: "col", class: classOf(column) }, title.replace("#", ""));
  const cell = (content, column) => html("td", { class: classOf(column) }, content);
  const row = ({ cells, key }) => html("tr", { "data-key": key }, cells.map(cell));
  return html("div", { class: "scrolls" },
    html("table", null,
      html("thead", null, html("tr", null, titles.map(heading))),
      html("tbody", null, rows.map(row)),
    ),
  );
}

// A bar with words beside it. With no `value`, the bar shows only that something is going on.
export function progressBar({ value, max, label }, words) {
  const bar = html("progress", { max, value, "aria-label": label });
  return html("span", { class: "progress" }, bar, words);
}

// What a picture's colours mean. Each entry is `{ shape, words }`, and a shape fits in 22 by 14.
export function legend(entries) {
  const swatch = (shape) => svg("svg", { width: 22, height: 14, "aria-hidden": "true" }, shape);
  const item = ({ shape, words }) => html("li", null, swatch(shape), words);
  return html("ul", { class: "legend" }, entries.map(item));
}

// Makes the children of `shown` look like those of `wanted` with as few changes as it can, so that
// focus, selection and typing survive. Children are matched by their `data-key`, or else in order.
export function patchChildren(shown, wanted) {
  const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const keyed = new Map();
  const unkeyed = [];
  for (const node of shown.childNodes) {
    if (node.dataset?.key) keyed.set(identity(node), node);
    else unkeyed.push(node);
  }

  const children = new Set();
  for (const node of [...wanted.childNodes]) {
    const old = node.dataset?.key ? keyed.get(identity(node)) : unkeyed.shift();
    keyed.delete(identity(node));
    if (old && identity(old) === identity(node)) {
      patch(old, node);
      children.add(old);
    } else {
      children.add(node);
    }
  }

  for (const node of [...shown.childNodes]) {
    if (!children.has(node)) node.remove();
  }
  let next = shown.firstChild;
  for (const node of children) {
    if (node === next) next = next.nextSibling;
    else shown.insertBefore(node, next);
  }
}

function patch(shown, wanted) {
  if (shown.nodeType === Node.TEXT_NODE) {
    if (shown.data !== wanted.data) shown.data = wanted.data;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    // It is the reader who opens a <details>.
    if (name !== "open" && !wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  patchChildren(shown, wanted);
}
