// Polls the coordinator, shows the view that the address names, and sends the operator's commands.
import { html, patchChildren } from "./dom.js";
import { jobView } from "./job.js";
import { overview } from "./overview.js";

const POLL_MS = 1000;
const TIMEOUT_MS = 10_000;

const main = document.querySelector("main");
const notice = document.querySelector("#notice");
// Why the operator's last command was refused, if it was.
let refusal = "";
let filter = "";
let latestPoll = 0;

function currentJob() {
  return location.hash.match(/^#\/jobs\/(.+)$/)?.[1];
}

// A refusal is thrown, as an error that has the HTTP `status`.
async function call(path, body) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: token ? { authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (!response.ok) {
    const error = new Error(await response.text());
    error.status = response.status;
    throw error;
  }
  return response.json();
}

function signInForm() {
  const input = html("input", {
    name: "token",
    type: "password",
    required: true,
    autofocus: true,
    pattern: "[ -~]+",
  });
  return html("form", { "data-key": "token", "data-action": "token", class: "card" },
    html("h1", null, "This coordinator needs its token"),
    html("label", null, "SHARDMILL_TOKEN", input),
    html("button", null, "Open"),
  );
}

// Gives a `view` to show, a `problem` to tell of, or both.
async function poll() {
  const job = currentJob();
  try {
    if (job) return { view: jobView(await call(`/api/jobs/${job}`)) };
    return { view: overview(await call("/api/overview"), filter) };
  } catch (error) {
    if (error.status === 401) {
      const problem = sessionStorage.getItem("token") ? "That token is wrong." : "";
      return { view: signInForm(), problem };
    }
    if (error.status === 404) return { view: html("p", { class: "card" }, error.message) };
    return {
      problem: `No news from the coordinator (${error.message}). What you see may be out of date.`,
    };
  }
}

// An answer that comes after a later poll has begun is dropped.
async function refresh() {
  const thisPoll = ++latestPoll;
  const { view, problem } = await poll();
  if (thisPoll !== latestPoll) return;

  if (view) patchChildren(main, html("div", null, view));
  // A screen reader reads the notice out whenever it is set.
  const text = problem || refusal;
  if (notice.textContent !== text) notice.textContent = text;
  setTimeout(() => {
    if (thisPoll === latestPoll) refresh();
  }, POLL_MS);
}

async function send(command) {
  try {
    await call(`/api/jobs/${currentJob()}`, command);
    refusal = "";
  } catch (error) {
    refusal = error.message;
  }
  refresh();
}

main.addEventListener("click", ({ target }) => {
  const action = target.closest("button[data-action]")?.dataset.action;
  if (!action) return;
  if (action === "cancel" && !confirm("Cancel this job? Its work so far is lost.")) return;
  send({ action });
});

main.addEventListener("input", ({ target }) => {
  if (target.name !== "filter") return;
  filter = target.value;
  refresh();
});

main.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target;
  const fields = Object.fromEntries(new FormData(form));
  if (form.dataset.action === "token") {
    sessionStorage.setItem("token", fields.token.trim());
    refresh();
  } else {
    await send({ action: "rates", input: Number(fields.input), output: Number(fields.output) });
    form.reset();
  }
});

addEventListener("hashchange", () => {
  refusal = "";
  main.focus();
  refresh();
});

refresh();
