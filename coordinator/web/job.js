// One job.
import { flows, timeline } from "./charts.js";
import { bytes, count, duration, html, percent, section, table } from "./dom.js";
import { graph } from "./graph.js";
import { badge, hasEnded, localShare, progress, timeLeft } from "./overview.js";

const code = (lines) => html("pre", { tabindex: 0 }, lines.join("\n"));
const figure = (label, value) => html("div", null, html("dt", null, label), html("dd", null, value));

function controls(job) {
  const rate = (name, label, value) =>
    html("label", null, label, html("input", { name, type: "number", min: 0, max: 1e9, value: value || "", placeholder: "no limit" }));
  const [action, label] = job.state === "paused" ? ["resume", "Resume"] : ["pause", "Pause"];
  return html("div", { class: "controls", "data-key": "controls" },
    html("button", { "data-action": action }, label),
    html("button", { "data-action": "cancel", class: "danger" }, "Cancel"),
    html("form", { "data-action": "rates" },
      rate("input", "Reads a second", job.input_rate), rate("output", "Writes a second", job.output_rate), html("button", null, "Set")));
}

function failure(job, detail, culprit) {
  const number = Number(job.error.match(/, line (\d+)\)/)?.[1]);
  const script = detail?.settings.find(([name]) => name === "shardmill.script")?.[1].split("\n") ?? [];
  const near = script.map((text, index) => [index + 1, text]).filter(([at]) => Math.abs(at - number) <= 2);
  const line = ([at, text]) => html(at === number ? "mark" : "span", null, `${String(at).padStart(4)}  ${text}\n`);
  return section("Failure",
    html("p", { class: "error" }, job.error),
    near.length > 0 && html("pre", { tabindex: 0 }, near.map(line)),
    culprit && [html("h3", null, "The document, as far as it was read"), code([culprit])]);
}

function stages({ stages, reducer_bytes }) {
  const times = (seconds) => (seconds === null ? "–" : duration(seconds));
  const row = (stage) => [
    stage.node ? `${stage.node}: ${stage.name}` : stage.name,
    html("span", { class: "progress" },
      html("progress", { max: stage.tasks || 1, value: stage.done, "aria-label": stage.name }), `${count(stage.done)} of ${count(stage.tasks)}`),
    count(stage.running), times(stage.median_seconds), times(stage.longest_seconds),
  ];
  const [median, most] = [reducer_bytes[reducer_bytes.length >> 1], reducer_bytes.at(-1)];
  const mean = reducer_bytes.reduce((total, one) => total + one, 0) / reducer_bytes.length;
  return section("Stages",
    table(["Stage", "Tasks done", "#Running", "#Median", "#Longest"], stages.map(row)),
    reducer_bytes.length > 1 && most > 0 && html("p", { class: most > Math.max(3 * mean, 2 ** 20) ? "warning" : "quiet" },
      `Skew: the busiest reducer took in ${bytes(most)}, ${(most / mean).toFixed(1)} times the mean. The median is ${bytes(median)}.`));
}

const heavyKeys = (job, keys) => section("Heaviest keys",
  table(["Key", "#Emitted, at least", "#Share"],
    keys.map(([key, emitted]) => [html("code", { class: "clipped", title: key }, key), count(emitted), percent(emitted, job.emitted)])));

export function jobView({ receipt: job, detail, printed, culprit }) {
  document.title = `${job.name ?? job.job_id} · ${job.state} · Shardmill`;
  const counters = Object.entries(job.counters);
  const notes = [...job.warnings, ...job.not_local.map((reason) => `Not local: ${reason}`), ...job.skipped.map((it) => `Skipped: ${it.error}`)];
  const published = { all: "has the result", partial: "has part of the result", none: "is unchanged" }[job.published];
  return [
    html("div", { class: "title", "data-key": "title" },
      html("h1", null, job.name ?? job.job_id), job.name && html("small", null, job.job_id), badge(job), progress(job)),
    html("p", { class: "quiet", "data-key": "places" },
      `${job.input} → ${job.output ?? "the client"}`, job.output && hasEnded(job) && `, which ${published}`),
    job.waiting && html("p", { class: "warning", "data-key": "waiting" }, `Waiting ${job.waiting}.`),
    job.status && html("p", { "data-key": "status" }, job.status),
    !hasEnded(job) && controls(job),
    html("dl", { class: "figures", "data-key": "figures" },
      figure("Documents in", count(job.input_documents)), figure("Emitted", count(job.emitted)), figure("Results", count(job.output_documents)),
      figure("Read locally", localShare(job)), figure("Retries", count(job.retries)), figure("Time", duration(job.seconds)),
      !hasEnded(job) && figure("Time left in phase", timeLeft(job))),
    job.error && failure(job, detail, culprit),
    notes.length > 0 && section("Warnings", html("ul", null, notes.slice(0, 50).map((note) => html("li", null, note)))),
    detail?.graph.length > 0 && section("Pipeline", graph(detail)),
    detail?.bars.length > 0 && section("Attempts", timeline(detail, job.seconds)),
    html("div", { class: "columns", "data-key": "columns" },
      detail?.flows.length > 0 && section("Bytes moved", flows(detail, job.output ? "target" : "client")),
      detail?.stages.length > 0 && stages(detail),
      detail?.heavy_keys.length > 0 && heavyKeys(job, detail.heavy_keys),
      detail?.preview.length > 0 && section("First results", code(detail.preview)),
      counters.length > 0 && section("Counters", table(["Counter", "#Total"], counters.map(([name, total]) => [name, count(total)]))),
      printed.length > 0 && section("Printed", code(printed))),
    detail
      ? html("details", { "data-key": "settings" }, html("summary", null, "Settings"),
        table(["Key", "Value"], detail.settings.map(([name, value]) => [html("code", null, name), html("code", { class: "wraps" }, value)])))
      : html("p", { class: "quiet" }, "Only the receipt of this job is kept."),
  ];
}
