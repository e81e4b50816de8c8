// A pipeline's inputs, stages and outputs from left to right, each stage with how far it has got.
import { svg } from "./dom.js";
import { count, startOf, sum } from "./format.js";

const BOX_WIDTH = 190;
const BOX_HEIGHT = 58;
const COLUMN_WIDTH = 240;
const ROW_HEIGHT = 76;
const MIN_WIDTH = 1200;
const LINE_CHARACTERS = 28;

export function graph({ graph: stages, stages: taskSets }) {
  const boxes = layOut(stages, taskSets);
  const width = Math.max(MIN_WIDTH, ...boxes.map((box) => (box.column + 1) * COLUMN_WIDTH));
  const height = Math.max(...boxes.map((box) => (box.row + 1) * ROW_HEIGHT));
  const label = stages.map(describe).join("; ");
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
    boxes.map((box) => box.reads.map((earlier) => drawEdge(earlier, box))),
    boxes.map(drawBox),
  );
}

// Puts each box in the first column to the right of all that it reads. Only a stage's box has
// `shareDone`.
function layOut(stages, taskSets) {
  const boxes = new Map();
  const rowsTaken = [];
  function add(id, { lines, readIds = [], shareDone }) {
    const reads = readIds.map((earlier) => boxes.get(earlier));
    const column = Math.max(0, ...reads.map((earlier) => earlier.column + 1));
    const row = rowsTaken[column] ?? 0;
    rowsTaken[column] = row + 1;
    const x = 1 + column * COLUMN_WIDTH;
    const y = 1 + row * ROW_HEIGHT;
    boxes.set(id, { lines, reads, shareDone, column, row, x, y });
  }

  for (const { name, work, inputs, from, lookups, output } of stages) {
    for (const input of inputs) {
      if (!boxes.has(`in ${input}`)) add(`in ${input}`, { lines: [shortName(input)] });
    }
    const own = taskSets.filter((set) => set.node === name);
    const done = sum(own.map((set) => set.done));
    const tasks = sum(own.map((set) => set.tasks));
    add(`stage ${name}`, {
      lines: [name, work, `${count(done)} of ${count(tasks)} tasks`],
      readIds: [
        ...inputs.map((input) => `in ${input}`),
        ...[...from, ...lookups].map((earlier) => `stage ${earlier}`),
      ],
      shareDone: done / (tasks || 1),
    });
    if (output) add(`out ${name}`, { lines: [shortName(output)], readIds: [`stage ${name}`] });
  }
  return [...boxes.values()];
}

function drawEdge(from, to) {
  const x1 = from.x + BOX_WIDTH;
  const y1 = from.y + BOX_HEIGHT / 2;
  const y2 = to.y + BOX_HEIGHT / 2;
  const d = `M${x1} ${y1}C${x1 + 30} ${y1} ${to.x - 30} ${y2} ${to.x} ${y2}`;
  return svg("path", { class: "flow shuffle", "stroke-width": 2, d });
}

function drawBox({ lines, shareDone, x, y }) {
  const rx = shareDone === undefined ? BOX_HEIGHT / 2 : 6;
  const firstLineY = y + 40 - 8 * lines.length;
  const drawLine = (line, index) =>
    svg("text", { class: index > 0 && "quiet", x: x + 14, y: firstLineY + 15 * index },
      startOf(line, LINE_CHARACTERS),
    );
  return svg("g", null,
    svg("title", null, lines.join(", ")),
    svg("rect", { class: "node", x, y, width: BOX_WIDTH, height: BOX_HEIGHT, rx }),
    shareDone > 0 && svg("rect", {
      class: "bar map",
      x: x + 4,
      y: y + BOX_HEIGHT - 6,
      width: (BOX_WIDTH - 8) * shareDone,
      height: 3,
    }),
    lines.map(drawLine),
  );
}

function describe({ name, inputs, from }) {
  return `${name} reads ${[...inputs.map(shortName), ...from].join(" and ")}`;
}

function shortName(place) {
  return place.split("/").at(-1);
}
