// The timeline of attempts, and the picture of where bytes go.
import { bytes, count, duration, html, svg } from "./dom.js";

const MAX_LANES = 48;
const MAX_ROWS = 8;
const MAX_NODES = 16;

const shortened = (text, length) => (text.length > length ? `…${text.slice(1 - length)}` : text);
const leftOut = (shown, all, what) => shown < all && html("p", { class: "quiet" }, `${shown} of ${count(all)} ${what} are shown.`);
const marksOf = (bar) => [bar.is_remote && "remote", bar.is_repeat && "retried", bar.is_backup && "speculative"].filter(Boolean);

// A mark is a stripe in a place of its own, so that it does not rest on colour alone.
function drawBar(kind, marks, x, y, width, height, title) {
  const stripe = (mark) => svg("rect", { class: mark, x, y: y + { remote: 0, speculative: 0.35, retried: 0.7 }[mark] * height, width, height: 0.3 * height });
  return svg("g", null, title && svg("title", null, title), svg("rect", { class: `bar ${kind}`, x, y, width, height, rx: 2 }), marks.map(stripe));
}

function legend() {
  const entry = (label, kind, ...marks) =>
    html("li", null, svg("svg", { width: 22, height: 14, "aria-hidden": "true" }, drawBar(kind, marks, 1, 1, 20, 12)), label);
  return html("ul", { class: "legend" },
    entry("map", "map"), entry("reduce", "reduce"), entry("staging", "stage"), entry("running", "map running"), entry("unfinished", "map unfinished"),
    entry("remote", "map", "remote"), entry("speculative", "map", "speculative"), entry("retried", "map", "retried"));
}

export function timeline({ bars, workers }, seconds) {
  const [left, right, rowHeight] = [170, 1190, 16];
  const x = (time) => left + ((right - left) * time) / Math.max(seconds, 0.001);
  const byWorker = Map.groupBy(bars.filter((bar) => bar.work !== "inspect").sort((a, b) => a.start - b.start), (bar) => bar.worker);
  // Those with something unusual come first, in case there is no room for all.
  const isUsual = ([id]) => !byWorker.get(id).some((bar) => marksOf(bar).length > 0);
  const active = workers.filter(([id]) => byWorker.has(id));
  const shown = active.length > MAX_LANES ? active.toSorted((a, b) => isUsual(a) - isUsual(b)).slice(0, MAX_LANES) : active;
  let top = 4;
  const lanes = shown.map(([id, host]) => {
    const ends = [];
    const drawn = byWorker.get(id).map((bar) => {
      const free = ends.findIndex((end) => end <= bar.start);
      const row = free >= 0 ? free : Math.min(ends.length, MAX_ROWS - 1);
      ends[row] = bar.end;
      const what = bar.attempts > 1 ? `${count(bar.attempts)} ${bar.work} attempts` : `${bar.work} ${bar.task}`;
      const title = [what, bar.state, duration(bar.end - bar.start), ...marksOf(bar)].join(", ");
      const width = Math.max(x(bar.end) - x(bar.start) - 1, 2);
      return drawBar(`${bar.work} ${bar.state}`, marksOf(bar), x(bar.start), top + row * rowHeight, width, rowHeight - 2, title);
    });
    const label = svg("text", { x: 0, y: top + 11 }, `${shortened(host, 18)} · ${id}`);
    top += ends.length * rowHeight + 10;
    return [label, drawn];
  });
  const tick = (share) => [
    svg("line", { class: "grid", x1: x(share * seconds), x2: x(share * seconds), y1: 0, y2: top }),
    svg("text", { class: "quiet", x: x(share * seconds), y: top + 14, "text-anchor": share === 1 ? "end" : "middle" }, duration(share * seconds)),
  ];
  const total = (some) => count(some.reduce((sum, bar) => sum + bar.attempts, 0));
  const having = (mark) => `${total(bars.filter((bar) => marksOf(bar).includes(mark)))} ${mark}`;
  const label = `${total(bars)} attempts by worker: ${["remote", "retried", "speculative"].map(having).join(", ")}`;
  return [
    svg("svg", { viewBox: `0 0 1200 ${top + 20}`, role: "img", "aria-label": label }, [0, 0.25, 0.5, 0.75, 1].map(tick), lanes),
    legend(),
    leftOut(shown.length, active.length, "workers"),
  ];
}

export function flows({ flows, sources, workers }, targetName) {
  const [step, width] = [64, 112];
  const byHost = workers.toSorted(([, a], [, b]) => a.localeCompare(b)).slice(0, MAX_NODES);
  const columns = {
    source: { x: 1, nodes: sources.slice(0, MAX_NODES).map((it, id) => [id, it.name, it.hosts.length > 0 ? `on ${it.hosts[0]}` : ""]) },
    worker: { x: 225, nodes: byHost.map(([id, host]) => [id, `worker ${id}`, `on ${host}`]) },
    target: { x: 467, nodes: [[undefined, targetName, ""]] },
  };
  const height = step * Math.max(columns.source.nodes.length, byHost.length, 1);
  const rowOf = ({ kind, id }) => columns[kind].nodes.findIndex(([own]) => own === id);
  const yOf = (node) => (height * (rowOf(node) + 0.5)) / columns[node.kind].nodes.length;
  const visible = flows.filter(([from, to]) => rowOf(from) >= 0 && rowOf(to) >= 0);
  const most = Math.max(...visible.map(([, , size]) => size));
  const hostOf = new Map(workers);
  const kindOf = ([from, to]) => {
    if (from.kind === "source") return sources[from.id].hosts.includes(hostOf.get(to.id)) ? "local" : "far";
    return to.kind === "worker" ? "shuffle" : "written";
  };

  const edge = (flow) => {
    const [from, to, size] = flow;
    const [kind, x1, y1, y2] = [kindOf(flow), columns[from.kind].x + width, yOf(from), yOf(to)];
    const [x2, bend] = kind === "shuffle" ? [x1, x1 + (y1 < y2 ? 24 : 44)] : [columns[to.kind].x, (x1 + columns[to.kind].x) / 2];
    const path = svg("path", { class: `flow ${kind}`, d: `M${x1} ${y1}C${bend} ${y1} ${bend} ${y2} ${x2} ${y2}`, "stroke-width": 1.5 + (10 * size) / most },
      svg("title", null, bytes(size)));
    const [x, y] = y1 === y2 || kind === "written" ? [bend + 8, (y1 + y2) / 2 - 9 * Math.sign(y2 - y1 || 1)] : [x2 - 30, y2 - 12 * Math.sign(y2 - y1) + 4];
    return [path, kind !== "shuffle" && visible.length <= 16 && svg("text", { class: "halo", x, y: y + (y1 > y2 && kind === "written" ? 8 : 0), "text-anchor": "middle" }, bytes(size))];
  };
  const box = (kind) => ([id, name, detail]) => {
    const [x, y] = [columns[kind].x, yOf({ kind, id })];
    return svg("g", null, svg("title", null, `${name} ${detail}`), svg("rect", { class: "node", x, y: y - 21, width, height: 42, rx: 6 }),
      svg("text", { x: x + 8, y: y + (detail ? -3 : 4) }, shortened(name, 13)), svg("text", { class: "quiet", x: x + 8, y: y + 13 }, shortened(detail, 15)));
  };
  const sums = [["local", "read on the same host"], ["far", "read from elsewhere"], ["shuffle", "between workers"], ["written", "of results"]]
    .map(([kind, words]) => [kind, `${bytes(flows.filter((flow) => kindOf(flow) === kind).reduce((sum, [, , size]) => sum + size, 0))} ${words}`]);
  const swatch = (kind) => svg("svg", { width: 22, height: 14, "aria-hidden": "true" }, svg("path", { class: `flow ${kind}`, d: "M0 7H22", "stroke-width": 5 }));
  const edges = visible.map(edge);
  return [
    svg("svg", { viewBox: `0 0 580 ${height}`, role: "img", "aria-label": "Shards, the workers on each host, and the bytes between them" },
      edges.map(([path]) => path), Object.keys(columns).map((kind) => columns[kind].nodes.map(box(kind))), edges.map(([, label]) => label)),
    html("ul", { class: "legend" }, sums.map(([kind, words]) => html("li", null, swatch(kind), words))),
    leftOut(byHost.length, workers.length, "workers"),
    leftOut(columns.source.nodes.length, sources.length, "shards"),
  ];
}
