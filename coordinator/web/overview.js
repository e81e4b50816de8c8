// The lists of jobs and of workers.
import { bytes, count, duration, html, percent, section, table } from "./dom.js";

export const hasEnded = (job) => ["succeeded", "failed", "cancelled"].includes(job.state);
export const badge = (job) => html("span", { class: `badge ${job.state}` }, job.state);
export const localShare = (job) => percent(job.local_splits, job.finished_splits);

export function progress(job) {
  const phase = job.phases.at(-1);
  if (hasEnded(job) || !phase) return null;
  const done = phase.total > 0 ? Math.min(phase.done, 0.99 * phase.total) : null;
  const bar = html("progress", { max: phase.total || null, value: done ?? (job.state === "running" ? null : 0), "aria-label": phase.name });
  return html("span", { class: "progress" }, bar, `${phase.name} ${done === null ? "" : percent(done, phase.total)}`);
}

// Of the current phase, at its pace so far, or at the job's limit if that is slower.
export function timeLeft(job) {
  const phase = job.phases.at(-1);
  if (job.state !== "running" || !phase?.done || phase.done >= phase.total) return "–";
  const limit = (phase.name === "map" && job.input_rate) || Infinity;
  return duration((phase.total - phase.done) / Math.min(phase.done / phase.seconds, limit));
}

const keyed = (key, row) => Object.assign(row, { key });
const place = (uri) => html("span", { class: "clipped", title: uri }, uri.replace(/mongodb(\+srv)?:\/\/[^/]*\//g, ""));
const when = (job) => (job.submitted_at ? new Date(job.submitted_at * 1000).toLocaleString("sv") : "–");

const jobRow = (job) => keyed(`${job.job_id} ${job.submitted_at}`, [
  [html("a", { href: `#/jobs/${encodeURIComponent(job.job_id)}`, class: "clipped" }, job.name ?? job.job_id)],
  badge(job),
  [progress(job), html("small", { class: "clipped" }, job.error ?? (job.waiting && `waiting ${job.waiting}`))],
  timeLeft(job),
  localShare(job),
  count(job.input_documents),
  count(job.output_documents),
  place(job.input),
  when(job),
  duration(job.seconds),
]);

const workerRow = (worker) => keyed(worker.worker_id, [
  [`${worker.host} `, html("small", null, `worker ${worker.worker_id}${worker.draining ? ", draining" : ""}`)],
  html("span", { class: "clipped" }, worker.shards.join(", ") || "–"),
  html("span", { class: "progress" },
    html("progress", { max: worker.slots, value: worker.busy_slots, "aria-label": "busy slots" }), `${worker.busy_slots} of ${worker.slots}`),
  `${worker.resident_bytes ? bytes(worker.resident_bytes) : "?"} of ${bytes(worker.memory_bytes)}`,
  bytes(worker.disk_bytes),
  html("span", { class: worker.seconds_since_heartbeat > 2 && "bad" }, `${duration(worker.seconds_since_heartbeat)} ago`),
]);

const lonely = ({ shard, hosts }) => html("p", { class: "warning" }, hosts.length > 0
  ? `${shard} has no worker, so it is read over the network. Start one on ${hosts.join(" or ")}.`
  : `${shard} has no worker that can read it locally. shardmill explain says why.`);

export function overview({ jobs, workers, lonely_shards }) {
  document.title = "Shardmill";
  const titles = ["Job", "State", "Progress", "#Time left in phase", "#Local", "#In", "#Out", "Input", "Submitted", "#Took"];
  const list = (some, none) => (some.length > 0 ? table(titles, some.map(jobRow)) : html("p", { class: "quiet" }, none));
  return [
    section("Jobs", list(jobs.filter((job) => !hasEnded(job)), "Nothing is running.")),
    section("Workers", lonely_shards.map(lonely), workers.length > 0
      ? table(["Host", "Shards beside it", "Busy slots", "#Memory", "#Disk", "#Last heartbeat"], workers.map(workerRow))
      : html("p", { class: "warning" }, "No worker is connected. Start one with shardmill worker.")),
    section("History", list(jobs.filter(hasEnded), "No job has ended yet.")),
  ];
}
