// How a job is getting on, from its receipt, and other small notes that several views show.
import { html, progressBar } from "./dom.js";
import { count, duration, percent } from "./format.js";

export function hasEnded(job) {
  return ["succeeded", "failed", "cancelled"].includes(job.state);
}

export function badge(job) {
  return html("span", { class: `badge ${job.state}` }, job.state);
}

export function localShare(job) {
  return percent(job.local_splits, job.finished_splits);
}

// Of the current phase.
export function progress(job) {
  const phase = job.phases.at(-1);
  if (hasEnded(job) || !phase) return null;
  if (phase.total === 0) {
    const value = job.state === "running" ? null : 0;
    return progressBar({ value, label: phase.name }, `${phase.name} `);
  }
  // The total is an estimate, so only the end of the phase shows that all is done.
  const done = Math.min(phase.done, 0.99 * phase.total);
  const words = `${phase.name} ${percent(done, phase.total)}`;
  return progressBar({ value: done, max: phase.total, label: phase.name }, words);
}

// Of the current phase, at its rate so far, or at the job's limit if that is slower.
export function timeLeft(job) {
  const phase = job.phases.at(-1);
  if (job.state !== "running" || !phase?.done || phase.done >= phase.total) return "–";
  let rate = phase.done / phase.seconds;
  if (phase.name === "map" && job.input_rate > 0) rate = Math.min(rate, job.input_rate);
  return duration((phase.total - phase.done) / rate);
}

// For a picture that has no room for all.
export function omissionNote(shown, all, what) {
  if (shown >= all) return null;
  return html("p", { class: "quiet" }, `${shown} of ${count(all)} ${what} are shown.`);
}
