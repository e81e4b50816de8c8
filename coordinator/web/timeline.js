// A job's attempts over time. Each worker has a lane, with as many rows as it ran attempts at once.
// A bar is one attempt, or several that were alike.
import { legend, svg } from "./dom.js";
import { count, duration, endOf, sum } from "./format.js";
import { omissionNote } from "./status.js";

const MAX_LANES = 48;
const MAX_ROWS = 8;
const WIDTH = 1200;
// Where time starts and ends. The workers' names are to the left.
const LEFT = 170;
const RIGHT = 1190;
const ROW_HEIGHT = 16;
const LANE_GAP = 10;
// A mark is a stripe at a height of its own, so that it does not rest on colour alone.
const STRIPE_TOPS = { remote: 0, speculative: 0.35, retried: 0.7 };
const STRIPE_HEIGHT = 0.3;

export function timeline({ bars, workers }, seconds) {
  const xOf = (time) => LEFT + ((RIGHT - LEFT) * time) / Math.max(seconds, 0.001);
  const lanes = lanesOf(bars, workers);
  const shown = chooseLanes(lanes);

  const drawn = [];
  let bottom = 4;
  for (const lane of shown) {
    const { elements, rows } = drawLane(lane, bottom, xOf);
    drawn.push(elements);
    bottom += rows * ROW_HEIGHT + LANE_GAP;
  }
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((share) => {
    const time = share * seconds;
    return drawTick(time, xOf(time), bottom, share === 1 ? "end" : "middle");
  });

  const viewBox = `0 0 ${WIDTH} ${bottom + 20}`;
  return [
    svg("svg", { viewBox, role: "img", "aria-label": describeAll(bars) }, ticks, drawn),
    drawLegend(),
    omissionNote(shown.length, lanes.length, "workers"),
  ];
}

// For each worker that did any work, its bars in order of starting.
function lanesOf(bars, workers) {
  const working = bars.filter((bar) => bar.work !== "inspect").sort((a, b) => a.start - b.start);
  const byWorker = Map.groupBy(working, (bar) => bar.worker);
  const active = workers.filter(([id]) => byWorker.has(id));
  return active.map(([id, host]) => ({ id, host, bars: byWorker.get(id) }));
}

// If there is no room for all, those with something unusual come first.
function chooseLanes(lanes) {
  if (lanes.length <= MAX_LANES) return lanes;
  const isUsual = (lane) => lane.bars.every((bar) => marksOf(bar).length === 0);
  const unusual = lanes.filter((lane) => !isUsual(lane));
  return [...unusual, ...lanes.filter(isUsual)].slice(0, MAX_LANES);
}

function drawLane({ id, host, bars }, top, xOf) {
  const elements = [svg("text", { x: 0, y: top + 11 }, `${endOf(host, 18)} · ${id}`)];
  const rowEnds = [];
  for (const bar of bars) {
    const freeRow = rowEnds.findIndex((end) => end <= bar.start);
    const row = freeRow >= 0 ? freeRow : Math.min(rowEnds.length, MAX_ROWS - 1);
    rowEnds[row] = bar.end;
    const bounds = {
      x: xOf(bar.start),
      y: top + row * ROW_HEIGHT,
      width: Math.max(xOf(bar.end) - xOf(bar.start) - 1, 2),
      height: ROW_HEIGHT - 2,
    };
    elements.push(drawBar(`${bar.work} ${bar.state}`, marksOf(bar), bounds, describe(bar)));
  }
  return { elements, rows: rowEnds.length };
}

function drawBar(classes, marks, bounds, title) {
  const { x, y, width, height } = bounds;
  const drawStripe = (mark) => {
    const top = y + STRIPE_TOPS[mark] * height;
    return svg("rect", { class: mark, x, y: top, width, height: STRIPE_HEIGHT * height });
  };
  return svg("g", null,
    title && svg("title", null, title),
    svg("rect", { class: `bar ${classes}`, ...bounds, rx: 2 }),
    marks.map(drawStripe),
  );
}

function drawTick(time, x, bottom, anchor) {
  return [
    svg("line", { class: "grid", x1: x, x2: x, y1: 0, y2: bottom }),
    svg("text", { class: "quiet", x, y: bottom + 14, "text-anchor": anchor }, duration(time)),
  ];
}

function drawLegend() {
  const bounds = { x: 1, y: 1, width: 20, height: 12 };
  const entry = (words, classes, marks = []) => ({ words, shape: drawBar(classes, marks, bounds) });
  return legend([
    entry("map", "map"),
    entry("reduce", "reduce"),
    entry("staging", "stage"),
    entry("running", "map running"),
    entry("unfinished", "map unfinished"),
    entry("remote", "map", ["remote"]),
    entry("speculative", "map", ["speculative"]),
    entry("retried", "map", ["retried"]),
  ]);
}

function marksOf(bar) {
  const marks = [];
  if (bar.is_remote) marks.push("remote");
  if (bar.is_repeat) marks.push("retried");
  if (bar.is_backup) marks.push("speculative");
  return marks;
}

function describe(bar) {
  const what = bar.attempts > 1
    ? `${count(bar.attempts)} ${bar.work} attempts`
    : `${bar.work} ${bar.task}`;
  return [what, bar.state, duration(bar.end - bar.start), ...marksOf(bar)].join(", ");
}

function describeAll(bars) {
  const attemptsIn = (some) => count(sum(some.map((bar) => bar.attempts)));
  const marked = ["remote", "retried", "speculative"].map((mark) => {
    const having = bars.filter((bar) => marksOf(bar).includes(mark));
    return `${attemptsIn(having)} ${mark}`;
  });
  return `${attemptsIn(bars)} attempts by worker: ${marked.join(", ")}`;
}
