// A pipeline's stages, from left to right, each with how far it has got.
import { count, svg } from "./dom.js";

const [WIDTH, HEIGHT, ACROSS, DOWN] = [190, 58, 240, 76];
const clipped = (text) => (text.length > 28 ? `${text.slice(0, 27)}…` : text);
const place = (uri) => uri.split("/").at(-1);

export function graph({ graph, stages }) {
  const boxes = new Map();
  const heights = [];
  const add = (id, lines, after, share) => {
    const column = Math.max(-1, ...after.map((earlier) => boxes.get(earlier).column)) + 1;
    const row = (heights[column] = (heights[column] ?? 0) + 1) - 1;
    boxes.set(id, { lines, after, share, column, x: 1 + column * ACROSS, y: 1 + row * DOWN });
  };
  for (const { name, work, inputs, from, lookups, output } of graph) {
    inputs.filter((input) => !boxes.has(`in ${input}`)).forEach((input) => add(`in ${input}`, [place(input)], []));
    const total = (field) => stages.filter((stage) => stage.node === name).reduce((sum, stage) => sum + stage[field], 0);
    const after = [...inputs.map((input) => `in ${input}`), ...[...from, ...lookups].map((earlier) => `stage ${earlier}`)];
    add(`stage ${name}`, [name, work, `${count(total("done"))} of ${count(total("tasks"))} tasks`], after, total("done") / (total("tasks") || 1));
    if (output) add(`out ${name}`, [place(output)], [`stage ${name}`]);
  }

  const edge = (to) => (earlier) => {
    const from = boxes.get(earlier);
    const [x1, y1, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.y + HEIGHT / 2];
    return svg("path", { class: "flow shuffle", "stroke-width": 2, d: `M${x1} ${y1}C${x1 + 30} ${y1} ${to.x - 30} ${y2} ${to.x} ${y2}` });
  };
  const box = ({ lines, share, x, y }) => svg("g", null,
    svg("title", null, lines.join(", ")),
    svg("rect", { class: "node", x, y, width: WIDTH, height: HEIGHT, rx: share === undefined ? HEIGHT / 2 : 6 }),
    share > 0 && svg("rect", { class: "bar map", x: x + 4, y: y + HEIGHT - 6, width: (WIDTH - 8) * share, height: 3 }),
    lines.map((line, at) => svg("text", { class: at > 0 && "quiet", x: x + 14, y: y + 40 - 8 * lines.length + 15 * at }, clipped(line))));
  const [all, width] = [[...boxes.values()], Math.max(1200, heights.length * ACROSS)];
  const label = graph.map(({ name, inputs, from }) => `${name} reads ${[...inputs.map(place), ...from].join(" and ")}`).join("; ");
  return svg("svg", { viewBox: `0 0 ${width} ${Math.max(...heights) * DOWN}`, role: "img", "aria-label": label },
    all.map((to) => to.after.map(edge(to))), all.map(box));
}
