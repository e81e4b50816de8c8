// One job. Its `detail` is null once the coordinator keeps only its receipt.
import { html, progressBar, section, table } from "./dom.js";
import { flows } from "./flows.js";
import { bytes, client, count, duration, percent, sum } from "./format.js";
import { graph } from "./graph.js";
import { badge, hasEnded, localShare, progress, timeLeft } from "./status.js";
import { timeline } from "./timeline.js";

const SHOWN_WARNINGS = 50;
// On each side of the line of a script that an error names.
const CONTEXT_LINES = 2;
// A reducer is worth a warning if it takes in this many times the mean, and this much.
const SKEW_FACTOR = 3;
const SKEW_BYTES = 2 ** 20;
const TARGET_STATES = {
  all: "has the result",
  partial: "has part of the result",
  none: "is unchanged",
};

export function jobView({ receipt: job, detail, printed, culprit: failedDocument }) {
  document.title = `${job.name ?? job.job_id} · ${job.state} · Shardmill`;
  return [
    title(job),
    places(job),
    job.waiting &&
      html("p", { class: "warning", "data-key": "waiting" }, `Waiting ${job.waiting}.`),
    job.status && html("p", { "data-key": "status" }, job.status),
    !hasEnded(job) && controls(job),
    figures(job),
    job.error && failure(job, detail, failedDocument),
    warnings(job),
    detail?.graph.length > 0 && section("Pipeline", graph(detail)),
    detail?.bars.length > 0 && section("Attempts", timeline(detail, job.seconds)),
    html("div", { class: "columns", "data-key": "columns" },
      detail?.flows.length > 0 &&
        section("Bytes moved", flows(detail, job.output ? "target" : "client")),
      detail?.stages.length > 0 && taskSets(detail),
      detail?.heavy_keys.length > 0 && heavyKeys(job, detail.heavy_keys),
      detail?.preview.length > 0 && section("First results", code(detail.preview)),
      counters(job),
      printed.length > 0 && section("Printed", code(printed)),
    ),
    settings(detail),
  ];
}

function title(job) {
  return html("div", { class: "title", "data-key": "title" },
    html("h1", null, job.name ?? job.job_id),
    job.name && html("small", null, job.job_id),
    badge(job),
    progress(job),
  );
}

function places(job) {
  return html("p", { class: "quiet", "data-key": "places" },
    `${job.input} → ${job.output ?? "the client"}`,
    job.output && hasEnded(job) && `, which ${TARGET_STATES[job.published]}`,
    client(job) && `. For ${client(job)}`,
  );
}

function controls(job) {
  const pauseOrResume = job.state === "paused"
    ? html("button", { "data-action": "resume" }, "Resume")
    : html("button", { "data-action": "pause" }, "Pause");
  return html("div", { class: "controls", "data-key": "controls" },
    pauseOrResume,
    html("button", { "data-action": "cancel", class: "danger" }, "Cancel"),
    html("form", { "data-action": "rates" },
      html("label", null, "Reads a second", rateInput("input", job.input_rate)),
      html("label", null, "Writes a second", rateInput("output", job.output_rate)),
      html("button", null, "Set"),
    ),
  );
}

function rateInput(name, rate) {
  const value = rate || "";
  return html("input", { name, type: "number", min: 0, max: 1e9, value, placeholder: "no limit" });
}

function figures(job) {
  const figure = (label, value) =>
    html("div", null, html("dt", null, label), html("dd", null, value));
  return html("dl", { class: "figures", "data-key": "figures" },
    figure("Documents in", count(job.input_documents)),
    figure("Emitted", count(job.emitted)),
    figure("Results", count(job.output_documents)),
    job.writes && figure("Modified", count(job.writes.modified)),
    job.skipped_documents > 0 && figure("Skipped", count(job.skipped_documents)),
    job.incremental?.current_to > 0 && [
      figure("Current to", new Date(1000 * job.incremental.current_to).toLocaleString()),
      figure("Lag", duration(job.incremental.lag_seconds)),
      figure("State", bytes(job.incremental.state_bytes)),
    ],
    figure("Read locally", localShare(job)),
    figure("Retries", count(job.retries)),
    figure("Time", duration(job.seconds)),
    !hasEnded(job) && !job.incremental && figure("Time left in phase", timeLeft(job)),
  );
}

function failure(job, detail, failedDocument) {
  return section("Failure",
    html("p", { class: "error" }, job.error),
    failingLines(job.error, detail),
    failedDocument && [
      html("h3", null, "The document, as far as it was read"),
      code([failedDocument]),
    ],
  );
}

// The lines of the job's script around the one that `error` names, if it names one.
function failingLines(error, detail) {
  const failing = Number(error.match(/, line (\d+)\)/)?.[1]);
  const script = new Map(detail?.settings).get("shardmill.script");
  if (!failing || !script) return null;

  const lines = [];
  for (const [index, text] of script.split("\n").entries()) {
    const number = index + 1;
    if (Math.abs(number - failing) > CONTEXT_LINES) continue;
    const numbered = `${String(number).padStart(4)}  ${text}\n`;
    lines.push(html(number === failing ? "mark" : "span", null, numbered));
  }
  return lines.length > 0 && html("pre", { tabindex: 0 }, lines);
}

function warnings(job) {
  const notes = [
    ...job.warnings,
    ...job.not_local.map((reason) => `Not local: ${reason}`),
    ...job.skipped.map((skipped) => `Skipped: ${skipped.error}`),
  ];
  if (notes.length === 0) return null;
  const items = notes.slice(0, SHOWN_WARNINGS).map((note) => html("li", null, note));
  return section("Warnings", html("ul", null, items));
}

// The maps, the reduces and the writes of each stage.
function taskSets({ stages: sets, reducer_bytes: reducerBytes }) {
  const time = (seconds) => (seconds === null ? "–" : duration(seconds));
  const row = (set) => ({
    cells: [
      set.node ? `${set.node}: ${set.name}` : set.name,
      progressBar(
        { value: set.done, max: set.tasks || 1, label: set.name },
        `${count(set.done)} of ${count(set.tasks)}`,
      ),
      count(set.running),
      time(set.median_seconds),
      time(set.longest_seconds),
    ],
  });
  return section("Stages",
    table(["Stage", "Tasks done", "#Running", "#Median", "#Longest"], sets.map(row)),
    skew(reducerBytes),
  );
}

// `sizes` has what each reducer took in, in ascending order.
function skew(sizes) {
  const most = sizes.at(-1);
  if (sizes.length < 2 || most === 0) return null;
  const mean = sum(sizes) / sizes.length;
  const median = sizes[Math.floor(sizes.length / 2)];
  const isSkewed = most > Math.max(SKEW_FACTOR * mean, SKEW_BYTES);
  const words =
    `Skew: the busiest reducer took in ${bytes(most)}, ` +
    `${(most / mean).toFixed(1)} times the mean. The median is ${bytes(median)}.`;
  return html("p", { class: isSkewed ? "warning" : "quiet" }, words);
}

function heavyKeys(job, keys) {
  const row = ([key, emitted]) => ({
    cells: [
      html("code", { class: "clipped", title: key }, key),
      count(emitted),
      percent(emitted, job.emitted),
    ],
  });
  return section("Heaviest keys", table(["Key", "#Emitted, at least", "#Share"], keys.map(row)));
}

function counters(job) {
  const row = ([name, total]) => ({ cells: [name, count(total)] });
  const rows = Object.entries(job.counters).map(row);
  return rows.length > 0 && section("Counters", table(["Counter", "#Total"], rows));
}

function settings(detail) {
  if (!detail) return html("p", { class: "quiet" }, "Only the receipt of this job is kept.");
  const row = ([name, value]) => ({
    cells: [html("code", null, name), html("code", { class: "wraps" }, value)],
  });
  return html("details", { "data-key": "settings" },
    html("summary", null, "Settings"),
    table(["Key", "Value"], detail.settings.map(row)),
  );
}

function code(lines) {
  return html("pre", { tabindex: 0 }, lines.join("\n"));
}
