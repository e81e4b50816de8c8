// The lists of jobs and of workers.
import { html, progressBar, section, table } from "./dom.js";
import { bytes, client, count, duration } from "./format.js";
import { badge, hasEnded, localShare, progress, timeLeft } from "./status.js";

const JOB_TITLES = [
  "Job", "Owner", "State", "Progress", "#Local", "#In and out", "Target and input", "Started",
];
const WORKER_TITLES = [
  "Host", "Shards beside it", "Busy slots", "#Memory", "#Disk", "#Last heartbeat",
];
// A worker sends a heartbeat at least once a second.
const LATE_HEARTBEAT_SECONDS = 2;

// `filter` is words, each of which a job must have somewhere.
export function overview({ jobs: all, workers, lonely_shards: unservedShards }, filter) {
  document.title = "Shardmill";
  const words = filter.toLowerCase().split(/\s+/);
  const jobs = all.filter((job) => words.every((word) => searchedText(job).includes(word)));
  const running = jobs.filter((job) => !hasEnded(job));
  const orNoMatch = (text) => (jobs.length < all.length ? "None matches the filter." : text);
  return [
    section("Jobs", filterBox(filter), jobList(running, orNoMatch("Nothing is running."))),
    section("Workers", unservedShards.map(unservedWarning), workerList(workers)),
    section("History", jobList(jobs.filter(hasEnded), orNoMatch("No job has ended yet."))),
  ];
}

function searchedText(job) {
  return [job.job_id, job.name, client(job), job.state, job.input, job.output].join(" ").toLowerCase();
}

function filterBox(filter) {
  const input = html("input", { name: "filter", type: "search", value: filter });
  return html("label", { "data-key": "filter", class: "filter" }, "Filter", input);
}

function jobList(jobs, ifNone) {
  if (jobs.length === 0) return html("p", { class: "quiet" }, ifNone);
  return html("div", { class: "jobs" }, table(JOB_TITLES, jobs.map(jobRow)));
}

// A line that is cut to its column's width, and shown whole on hovering.
function clipped(tag, text, whole = text) {
  return html(tag, { class: "clipped", title: whole }, text);
}

function place(tag, uris) {
  return clipped(tag, uris.replace(/mongodb[a-z+]*:\/\/[^/]*\/|shardmill:\/\//g, ""), uris);
}

function jobRow(job) {
  const handle = job.owner ? `${job.owner}/${job.job_id}` : job.job_id;
  const href = `#/jobs/${encodeURIComponent(handle)}`;
  const left = timeLeft(job);
  const note = job.error ?? (job.waiting && `waiting ${job.waiting}`);
  // Swedish dates are ISO 8601, in local time.
  const submitted = new Date(job.submitted_at * 1000).toLocaleString("sv");
  return {
    key: `${handle} ${job.submitted_at}`,
    cells: [
      [
        html("a", { href, class: "clipped", title: job.name }, job.name ?? job.job_id),
        job.name && clipped("small", job.job_id),
      ],
      clipped("span", client(job) || "–"),
      badge(job),
      [progress(job), clipped("small", note ?? (left !== "–" ? `${left} left` : ""))],
      localShare(job),
      [count(job.input_documents), clipped("small", count(job.output_documents))],
      [place("span", job.output ?? "–"), place("small", job.input)],
      [job.submitted_at ? submitted : "–", clipped("small", duration(job.seconds))],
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
