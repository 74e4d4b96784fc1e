import { budgetOf, BudgetBox, buttons, needsItsProgram } from "./actions.js";
import { againButton } from "./again.js";
import { get, post, runUrl, sentence } from "./api.js";
import { Approval } from "./approval.js";
import { Check } from "./check.js";
import { Compare } from "./compare.js";
import { fill, h, iconButton, keyed, whenChanged } from "./dom.js";
import { Failures } from "./failures.js";
import { count, date, duration, now, seconds } from "./format.js";
import { Graph } from "./graph.js";
import { Inspector } from "./inspector.js";
import { mapsOf } from "./picker.js";
import { link, linkHere, place } from "./place.js";
import { taskOf } from "./plan.js";
import { poll } from "./poll.js";
import { badge, bar, done, facts, isRefusal, nodeLink, refusalsOf, stateOf, usageFacts } from "./status.js";
import { Input, Plan, Results } from "./tabs.js";
import { Timeline } from "./timeline.js";
import { Trial } from "./trial.js";

const TABS = {
  graph: Graph,
  results: Results,
  check: Check,
  compare: Compare,
  failures: Failures,
  timeline: Timeline,
  input: Input,
  plan: Plan,
};
/** These tabs always show a node. The others need the width, and show one only if it is picked. */
const WITH_A_NODE = ["graph", "timeline"];
const INTERRUPTED = "the run was interrupted";
const RERUN = "A Python program started this run. To go on, run that program again.";

/** One run: its heading, what it asks of a person, a view of its tasks, and one node. */
export function Run(id, admin, onChange) {
  const title = h("div.title");
  const actions = h("div.actions");
  const figures = h("div.figures");
  const problem = h("p.problem", { role: "alert" });
  const fault = h("div.fault");
  const batches = h("div.fault");
  const refusals = h("div.fault");
  const requests = h("div.requests");
  const links = Object.fromEntries(Object.keys(TABS).map((name) => [name, h("a", name)]));
  const view = h("div.view");
  const panes = h("div.panes");
  const inspector = Inspector(id, admin);
  const trial = Trial(id);
  const close = iconButton("close", "Close the run", () => (location.hash = ""));
  const element = h(
    "section.run",
    { "aria-label": "Run" },
    h("header", title, actions, close),
    h(
      "div.body",
      h("div.summary", figures, trial.element, problem, refusals, fault, batches, requests),
      h("nav.tabs", { "aria-label": "Views" }, Object.values(links)),
      panes,
    ),
  );
  const views = {};
  let run;

  /** The reply's status is drawn at once, so that an outdated button cannot be clicked. */
  async function act(path, body) {
    run = await post(runUrl(id, ...path), body);
    drawSummary();
    polling.wake();
    onChange();
  }

  function perform(action, body) {
    fill(problem);
    return act([action], body).catch((error) => fill(problem, error.message));
  }

  const formsOf = keyed(
    (request) => request.request_id,
    (request) => {
      const task = run.tasks.find((each) => each.id === request.node_id);
      const respond = (response) => act(["requests", request.request_id], { response });
      return Approval(request, task, respond, id);
    },
  );

  const drawHeading = whenChanged((name, state, error, remedy, reason, budget, program) => {
    fill(title, h("h1", { title: name, dir: "auto" }, name), badge(state));
    const again = !run.trial && run.input_outline && run.owner_kind !== "program";
    fill(
      actions,
      again && state !== "running" && againButton(id, name),
      buttons(state, !program && !(admin && budget), perform),
    );
    let nextStep = h("strong", remedy);
    // The remedy gives a command to resume with, which does not fit the page.
    if (state === "suspended" && (budget || program)) {
      if (error.code === "workflow_interrupted") error = { ...error, message: INTERRUPTED };
      if (program) nextStep = null;
      else if (admin) nextStep = BudgetBox(budget, perform);
      else nextStep = h("strong", "Ask the operator to raise it.");
    }
    fill(
      fault,
      error
        ? state !== "refused" && Fault(error, nextStep, state)
        : reason && h("p.callout", { "data-state": state }, reason),
      program && h("p.hint", RERUN),
    );
  });

  const drawFigures = whenChanged((counts, usage, elapsed, about) => {
    const totals = facts(
      ["Done", `${count(done(counts))} / ${count(counts.total)}`],
      counts.failed > 0 && [
        "Failed",
        h("a.bad", { href: link({ run: id, tab: "failures" }) }, count(counts.failed)),
      ],
      ["Time", elapsed],
      ...usageFacts(usage),
    );
    fill(
      figures,
      h(
        "p.about",
        about.map((each) => each && h("span", each)),
        h("code", id),
      ),
      totals,
      bar(counts),
    );
  });

  const drawRefusals = whenChanged((approvals, nextStep) =>
    fill(refusals, approvals.length > 0 && NotApproved(approvals, nextStep)),
  );
  const drawBatches = whenChanged((out) => fill(batches, out.map(Batch)));

  function drawSummary() {
    const state = stateOf(run);
    const budget = state === "suspended" ? budgetOf(run) : null;
    // A refusal is a person's decision, so it is not counted among the failures.
    const counts = { ...run.counts, failed: run.counts.failed - refusalsOf(run).length };
    const created = seconds(run.created_time);
    const elapsed = run.seconds ?? now() - created - run.paused_seconds;
    const about = [date(created), run.agent];
    links.check.hidden = links.compare.hidden = !mapsOf(run).length;
    links.failures.hidden = !counts.failed;
    drawHeading(run.title, state, run.error, run.remedy, run.reason, budget, needsItsProgram(run));
    drawFigures(counts, run.usage, duration(elapsed), about);
    const goesOn = run.runtime_status === "Running" && "The rest of the run goes on.";
    drawRefusals(run.not_approved, state === "refused" ? run.remedy : goesOn);
    drawBatches(run.batches);
    fill(requests, formsOf(run.pending));
  }

  function draw() {
    if (!run) return;
    const { tab: wanted, node: picked, task } = place();
    const tab = Object.hasOwn(TABS, wanted) ? wanted : "graph";
    const busy = run.tasks.find((each) => each.state === "running" || each.state === "waiting");
    const usual = run.error?.node_id ?? (busy ?? run.tasks.at(-1)).id;
    const node = picked ?? (WITH_A_NODE.includes(tab) && usual);
    for (const [name, each] of Object.entries(links)) {
      const kept = WITH_A_NODE.includes(name)
        ? {}
        : { node: null, task: picked ? taskOf(picked) : task };
      each.href = linkHere({ tab: name, ...kept });
      each.ariaCurrent = name === tab ? "page" : null;
    }
    drawSummary();
    views[tab] ??= TABS[tab](id);
    fill(view, views[tab].element);
    fill(panes, view, node && inspector.element);
    panes.classList.toggle("picked", Boolean(picked));
    return Promise.all([
      trial.update(run),
      views[tab].update(run, node),
      node && inspector.update(run, node),
    ]);
  }

  async function refresh() {
    const before = run;
    try {
      const latest = await get(runUrl(id, "progress"));
      // If an action finished during this request, its status is the newer one.
      if (run === before) run = latest;
    } catch (error) {
      if (error.status === 404)
        fill(element, h("header", title, close), h("div.empty", h("p", error.message)));
      throw error;
    }
    await draw();
    return stateOf(run) === "running";
  }

  const polling = poll(refresh, 500, 4000);
  const isBeingAnswered = () =>
    [...requests.querySelectorAll("input, select, textarea")].some((field) => field.value);
  return { id, element, isBeingAnswered, draw: () => draw()?.catch(polling.wake), ...polling };
}

function Batch({ task, model, requests, done, held_back: held, sent_time: sent }) {
  const where = ` waits for a batch that was sent to ${model} on ${date(seconds(sent))}.`;
  const progress = `${count(done)} of ${count(requests)} requests are done. It may take a day.`;
  const later = held ? ` The budget holds back up to ${count(held)} more items for later batches.` : "";
  return h("div.callout", { "data-state": "waiting" }, h("p", nodeLink(task), where), h("p", progress, later));
}

function NotApproved(approvals, nextStep) {
  const lines = approvals.map(({ node_id: node, code, stops }) => {
    const ending = isRefusal({ code }) ? " was refused" : " was not answered in time";
    const stopped = stops.map((task, i) => [i ? ", " : ", which stops ", nodeLink(task)]);
    return h("p", "The request from ", nodeLink(node), ending, stopped, ".");
  });
  return h("div.callout", { "data-state": "refused" }, lines, nextStep && h("strong", nextStep));
}

function Fault({ code, node_id: node, message }, nextStep, state) {
  const where = h("p", h("code", code), node && [" at ", nodeLink(node)]);
  return h("div.callout", { "data-state": state }, where, h("p", sentence(message)), nextStep);
}
