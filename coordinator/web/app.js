// Polls the coordinator, shows the view that the address names, and sends the operator's orders.
import { html, patchChildren } from "./dom.js";
import { jobView } from "./job.js";
import { overview } from "./overview.js";

const POLL_MS = 1000;
const PATIENCE_MS = 10_000;
const main = document.querySelector("main");
const notice = document.querySelector("#notice");
let refusal = "";
let polls = 0;

const currentJob = () => location.hash.match(/^#\/jobs\/(.+)$/)?.[1];

async function call(path, body) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: token ? { authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response.json();
}

const signIn = () => html("form", { "data-key": "token", "data-action": "token", class: "card" },
  html("h1", null, "This coordinator needs its token"),
  html("label", null, "SHARDMILL_TOKEN", html("input", { name: "token", type: "password", required: true, autofocus: true, pattern: "[ -~]+" })),
  html("button", null, "Open"));

// An answer that comes after a later poll has begun is dropped.
async function refresh() {
  const [poll, job] = [++polls, currentJob()];
  let view, trouble = "";
  try {
    view = job ? jobView(await call(`/api/jobs/${job}`)) : overview(await call("/api/overview"));
  } catch (error) {
    if (error.status === 401) [view, trouble] = [signIn(), sessionStorage.getItem("token") ? "That token is wrong." : ""];
    else if (error.status === 404) view = html("p", { class: "card" }, error.message);
    else trouble = `No news from the coordinator (${error.message}). What you see may be out of date.`;
  }
  if (poll !== polls) return;
  if (view) patchChildren(main, html("div", null, view));
  if (notice.textContent !== (trouble || refusal)) notice.textContent = trouble || refusal;
  setTimeout(() => poll === polls && refresh(), POLL_MS);
}

async function order(command) {
  refusal = await call(`/api/jobs/${currentJob()}`, command).then(() => "", (error) => error.message);
  refresh();
}

main.addEventListener("click", ({ target }) => {
  const action = target.closest("button[data-action]")?.dataset.action;
  if (action && (action !== "cancel" || confirm("Cancel this job? Its work so far is lost."))) order({ action });
});

main.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target, fields = Object.fromEntries(new FormData(form));
  if (form.dataset.action === "token") {
    sessionStorage.setItem("token", fields.token.trim());
    refresh();
  } else {
    order({ action: "rates", input: Number(fields.input), output: Number(fields.output) }).then(() => form.reset());
  }
});

addEventListener("hashchange", () => {
  refusal = "";
  main.focus();
  refresh();
});
refresh();
