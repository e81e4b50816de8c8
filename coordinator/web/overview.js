// The lists of jobs and of workers.
import { html, progressBar, section, table } from "./dom.js";
import { bytes, client, count, duration } from "./format.js";
import { badge, hasEnded, localShare, progress, timeLeft } from "./status.js";

const JOB_TITLES = [
  "Job", "State", "Progress", "#Time left in phase", "#Local", "#In", "#Out", "Input", "Submitted",
  "#Took",
];
const WORKER_TITLES = [
  "Host", "Shards beside it", "Busy slots", "#Memory", "#Disk", "#Last heartbeat",
];
// A worker sends a heartbeat at least once a second.
const LATE_HEARTBEAT_SECONDS = 2;

export function overview({ jobs, workers, lonely_shards: unservedShards }) {
  document.title = "Shardmill";
  const running = jobs.filter((job) => !hasEnded(job));
  return [
    section("Jobs", jobList(running, "Nothing is running.")),
    section("Workers", unservedShards.map(unservedWarning), workerList(workers)),
    section("History", jobList(jobs.filter(hasEnded), "No job has ended yet.")),
  ];
}

function jobList(jobs, ifNone) {
  if (jobs.length === 0) return html("p", { class: "quiet" }, ifNone);
  return table(JOB_TITLES, jobs.map(jobRow));
}

function jobRow(job) {
  const href = `#/jobs/${encodeURIComponent(job.job_id)}`;
  const note = job.error ?? (job.waiting && `waiting ${job.waiting}`);
  const inputWithoutHosts = job.input.replace(/[a-z+]+:\/\/[^/]*\//g, "");
  // Swedish dates are ISO 8601, in local time.
  const submitted = new Date(job.submitted_at * 1000).toLocaleString("sv");
  return {
    key: `${job.job_id} ${job.submitted_at}`,
    cells: [
      [
        html("a", { href, class: "clipped" }, job.name ?? job.job_id),
        html("small", { class: "clipped" }, client(job)),
      ],
      badge(job),
      [progress(job), html("small", { class: "clipped" }, note)],
      timeLeft(job),
      localShare(job),
      count(job.input_documents),
      count(job.output_documents),
      html("span", { class: "clipped", title: job.input }, inputWithoutHosts),
      job.submitted_at ? submitted : "–",
      duration(job.seconds),
    ],
  };
}

function workerList(workers) {
  if (workers.length === 0) {
    const advice = "No worker is connected. Start one with shardmill worker.";
    return html("p", { class: "warning" }, advice);
  }
  return table(WORKER_TITLES, workers.map(workerRow));
}

function workerRow(worker) {
  const name = `worker ${worker.worker_id}${worker.draining ? ", draining" : ""}`;
  const slots = { value: worker.busy_slots, max: worker.slots, label: "busy slots" };
  const resident = worker.resident_bytes ? bytes(worker.resident_bytes) : "?";
  const silence = worker.seconds_since_heartbeat;
  const isLate = silence > LATE_HEARTBEAT_SECONDS;
  return {
    key: worker.worker_id,
    cells: [
      [`${worker.host} `, html("small", null, name)],
      html("span", { class: "clipped" }, worker.shards.join(", ") || "–"),
      progressBar(slots, `${worker.busy_slots} of ${worker.slots}`),
      `${resident} of ${bytes(worker.memory_bytes)}`,
      bytes(worker.disk_bytes),
      html("span", { class: isLate && "bad" }, `${duration(silence)} ago`),
    ],
  };
}

function unservedWarning({ shard, hosts }) {
  const words = hosts.length > 0
    ? `${shard} has no worker, so it is read over the network. Start one on ${hosts.join(" or ")}.`
    : `${shard} has no worker that can read it locally. shardmill explain says why.`;
  return html("p", { class: "warning" }, words);
}
