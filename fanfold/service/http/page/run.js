import { budgetOf, BudgetBox, buttons } from "./actions.js";
import { get, post, runUrl, sentence } from "./api.js";
import { Approval } from "./approval.js";
import { fill, h, iconButton, keyed, whenChanged } from "./dom.js";
import * as format from "./format.js";
import { Graph } from "./graph.js";
import { Inspector } from "./inspector.js";
import { link, linkHere, place } from "./place.js";
import { poll } from "./poll.js";
import { Failures, Input, Results } from "./results.js";
import { Timeline } from "./timeline.js";
import { json } from "./values.js";

const TABS = {
  graph: Graph,
  results: Results,
  failures: Failures,
  timeline: Timeline,
  input: Input,
  plan: Plan,
};
/** The other views want the whole width, and show a node only once one is picked. */
const WITH_A_NODE = ["graph", "timeline"];

/** One run: its heading, what it asks of a person, a view of its tasks, and one node. */
export function Run(id, admin, onChange) {
  const title = h("div.title");
  const actions = h("div.actions");
  const figures = h("div.figures");
  const problem = h("p.problem", { role: "alert" });
  const fault = h("div");
  const requests = h("div.requests");
  const links = Object.fromEntries(Object.keys(TABS).map((name) => [name, h("a", name)]));
  const view = h("div.view");
  const panes = h("div.panes");
  const inspector = Inspector(id, admin);
  const close = iconButton("close", "Close the run", () => (location.hash = ""));
  const element = h(
    "section.run",
    { "aria-label": "Run" },
    h("header", title, actions, close),
    h(
      "div.body",
      h("div.summary", figures, problem, fault, requests),
      h("nav.tabs", { "aria-label": "Views" }, Object.values(links)),
      panes,
    ),
  );
  const views = {};
  let run;

  /** The reply is the run's status, so its old buttons are gone by the time that this ends. */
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
      return Approval(request, task, (response) =>
        act(["requests", request.request_id], { response }),
      );
    },
  );

  const drawHeading = whenChanged((name, state, error, remedy, reason, budget) => {
    fill(title, h("h1", { title: name, dir: "auto" }, name), format.badge(state));
    fill(actions, buttons(state, admin && budget, perform));
    let wayOn = h("strong", remedy);
    if (budget) {
      // The end of the message, like the remedy, names an option of the command line.
      error = { ...error, message: error.message.split(";")[0] };
      wayOn = admin ? BudgetBox(budget, perform) : h("strong", "Ask the operator to raise it.");
    }
    fill(
      fault,
      error
        ? Fault(error, wayOn, state)
        : reason && h("p.callout", { "data-state": state }, reason),
    );
  });

  const drawFigures = whenChanged((counts, usage, elapsed, about) => {
    const facts = format.facts(
      ["Done", `${format.count(format.done(counts))} / ${format.count(counts.total)}`],
      counts.failed > 0 && [
        "Failed",
        h("a.bad", { href: link({ run: id, tab: "failures" }) }, format.count(counts.failed)),
      ],
      ["Time", elapsed],
      ...format.usageFacts(usage),
    );
    fill(
      figures,
      h(
        "p.about",
        about.map((each) => each && h("span", each)),
        h("code", id),
      ),
      facts,
      format.bar(counts),
    );
  });

  function drawSummary() {
    const state = format.stateOf(run);
    const budget = state === "suspended" ? budgetOf(run) : null;
    // A refusal is a person's decision, so it is not counted among the failures.
    const counts = { ...run.counts, failed: run.counts.failed - (state === "refused") };
    const created = format.seconds(run.created_time);
    const elapsed = run.seconds ?? format.now() - created - run.paused_seconds;
    const about = [format.date(created), run.agent];
    links.failures.hidden = !counts.failed;
    drawHeading(run.title, state, run.error, run.remedy, run.reason, budget);
    drawFigures(counts, run.usage, format.duration(elapsed), about);
    fill(requests, formsOf(run.pending));
  }

  function draw() {
    if (!run) return;
    const { tab: wanted, node: picked, task } = place();
    const tab = Object.hasOwn(TABS, wanted) ? wanted : "graph";
    const busy = run.tasks.find((each) => each.state === "running" || each.state === "waiting");
    const usual =
      WITH_A_NODE.includes(tab) && (run.error?.node_id ?? (busy ?? run.tasks.at(-1)).id);
    const node = picked ?? usual;
    for (const [name, each] of Object.entries(links)) {
      const kept = WITH_A_NODE.includes(name)
        ? {}
        : { node: null, task: picked ? format.taskOf(picked) : task };
      each.href = linkHere({ tab: name, ...kept });
      each.ariaCurrent = name === tab ? "page" : null;
    }
    drawSummary();
    views[tab] ??= TABS[tab](id);
    fill(view, views[tab].element);
    fill(panes, view, node && inspector.element);
    panes.classList.toggle("picked", Boolean(picked));
    return Promise.all([views[tab].update(run, node), node && inspector.update(run, node)]);
  }

  async function refresh() {
    const before = run;
    try {
      const latest = await get(runUrl(id, "progress"));
      // An act that ended meanwhile has brought a newer status.
      if (run === before) run = latest;
    } catch (error) {
      if (error.status === 404)
        fill(element, h("header", title, close), h("div.empty", h("p", error.message)));
      throw error;
    }
    await draw();
    return format.stateOf(run) === "running";
  }

  const polling = poll(refresh, 500, 4000);
  return { id, element, draw: () => draw()?.catch(polling.wake), ...polling };
}

function Fault({ code, node_id: node, message }, wayOn, state) {
  const at = node && format.nodeLink(node);
  const lines =
    state === "refused"
      ? [h("p", "The request from ", at, " was refused, so nothing after it has run."), wayOn]
      : [h("p", h("code", code), at && [" at ", at]), h("p", sentence(message)), wayOn];
  return h("div.callout", { "data-state": state }, lines);
}

function Plan(id) {
  const element = h("div.plan");
  async function update() {
    if (!element.firstChild) fill(element, json(await get(runUrl(id, "plan"))));
  }
  return { element, update };
}
