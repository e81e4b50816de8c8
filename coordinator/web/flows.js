// Where a job's bytes went: from sources to workers, between workers, and on to the target.
// Each of those is a column of nodes, and each flow is a curve whose width shows its size.
import { legend, svg } from "./dom.js";
import { bytes, endOf, sum } from "./format.js";
import { omissionNote } from "./status.js";

// In each column.
const MAX_NODES = 16;
// The sizes of more flows than this would cover each other.
const MAX_LABELLED_FLOWS = 16;
const WIDTH = 580;
const ROW_HEIGHT = 64;
const NODE_WIDTH = 112;
const NODE_HEIGHT = 42;
const COLUMN_XS = { source: 1, worker: 225, target: 467 };
const KIND_WORDS = {
  local: "read on the same host",
  far: "read from elsewhere",
  shuffle: "between workers",
  written: "of results",
};

export function flows(detail, targetName) {
  const columns = columnsOf(detail, targetName);
  const height = ROW_HEIGHT * Math.max(columns.source.length, columns.worker.length, 1);
  const nodes = layOut(columns, height);
  const nodeAt = (end) => nodes.find((node) => node.column === end.kind && node.id === end.id);

  const hostOfWorker = new Map(detail.workers);
  const all = detail.flows.map(([from, to, size]) => {
    const kind = kindOf(from, to, detail.sources, hostOfWorker);
    return { from: nodeAt(from), to: nodeAt(to), size, kind };
  });
  const visible = all.filter((flow) => flow.from && flow.to);
  const largest = Math.max(...visible.map((flow) => flow.size));
  const isLabelled = (flow) => flow.kind !== "shuffle" && visible.length <= MAX_LABELLED_FLOWS;

  const label = "Shards, the workers on each host, and the bytes between them";
  return [
    svg("svg", { viewBox: `0 0 ${WIDTH} ${height}`, role: "img", "aria-label": label },
      visible.map((flow) => drawFlow(flow, largest)),
      nodes.map(drawNode),
      visible.filter(isLabelled).map(drawSize),
    ),
    drawLegend(all),
    omissionNote(columns.worker.length, detail.workers.length, "workers"),
    omissionNote(columns.source.length, detail.sources.length, "shards"),
  ];
}

function columnsOf({ sources, workers }, targetName) {
  const sourceNode = ({ name, hosts }, id) => {
    return { id, name, where: hosts.length > 0 ? `on ${hosts[0]}` : "" };
  };
  const workerNode = ([id, host]) => ({ id, name: `worker ${id}`, where: `on ${host}` });
  const byHost = workers.toSorted(([, a], [, b]) => a.localeCompare(b));
  return {
    source: sources.slice(0, MAX_NODES).map(sourceNode),
    worker: byHost.slice(0, MAX_NODES).map(workerNode),
    target: [{ name: targetName, where: "" }],
  };
}

// Spreads each column's nodes over the height. `x` is a node's left edge, and `y` its middle.
function layOut(columns, height) {
  const placed = [];
  for (const [column, nodes] of Object.entries(columns)) {
    for (const [row, node] of nodes.entries()) {
      const y = (height * (row + 0.5)) / nodes.length;
      placed.push({ ...node, column, x: COLUMN_XS[column], y });
    }
  }
  return placed;
}

function kindOf(from, to, sources, hostOfWorker) {
  if (from.kind === "source") {
    return sources[from.id].hosts.includes(hostOfWorker.get(to.id)) ? "local" : "far";
  }
  return to.kind === "worker" ? "shuffle" : "written";
}

// A curve from (x1, y1) to (x2, y2), whose two control points are at `bendX`.
function curveOf({ from, to, kind }) {
  const x1 = from.x + NODE_WIDTH;
  if (kind === "shuffle") {
    // It leaves the column and comes back, further out if it goes up than if it goes down.
    return { x1, y1: from.y, x2: x1, y2: to.y, bendX: x1 + (from.y < to.y ? 24 : 44) };
  }
  return { x1, y1: from.y, x2: to.x, y2: to.y, bendX: (x1 + to.x) / 2 };
}

function drawFlow(flow, largest) {
  const { x1, y1, x2, y2, bendX } = curveOf(flow);
  const attributes = {
    class: `flow ${flow.kind}`,
    d: `M${x1} ${y1}C${bendX} ${y1} ${bendX} ${y2} ${x2} ${y2}`,
    "stroke-width": 1.5 + (10 * flow.size) / largest,
  };
  return svg("path", attributes, svg("title", null, bytes(flow.size)));
}

function drawSize(flow) {
  const { x, y } = labelPosition(flow);
  return svg("text", { class: "halo", x, y, "text-anchor": "middle" }, bytes(flow.size));
}

// Beside the middle of the curve, unless others may cross it there. Then near its end.
function labelPosition(flow) {
  const { y1, x2, y2, bendX } = curveOf(flow);
  const rises = y2 < y1;
  if (y1 === y2 || flow.kind === "written") {
    return { x: bendX + 8, y: (y1 + y2) / 2 + (rises ? 17 : -9) };
  }
  return { x: x2 - 30, y: y2 + (rises ? 16 : -8) };
}

function drawNode({ name, where, x, y }) {
  const top = y - NODE_HEIGHT / 2;
  return svg("g", null,
    svg("title", null, `${name} ${where}`),
    svg("rect", { class: "node", x, y: top, width: NODE_WIDTH, height: NODE_HEIGHT, rx: 6 }),
    svg("text", { x: x + 8, y: y + (where ? -3 : 4) }, endOf(name, 13)),
    svg("text", { class: "quiet", x: x + 8, y: y + 13 }, endOf(where, 15)),
  );
}

// It also gives the total of each kind, flows that are not drawn included.
function drawLegend(all) {
  const entries = [];
  for (const [kind, words] of Object.entries(KIND_WORDS)) {
    const total = sum(all.filter((flow) => flow.kind === kind).map((flow) => flow.size));
    const shape = svg("path", { class: `flow ${kind}`, d: "M0 7H22", "stroke-width": 5 });
    entries.push({ shape, words: `${bytes(total)} ${words}` });
  }
  return legend(entries);
}
