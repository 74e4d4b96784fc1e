import { get, post, runUrl } from "./api.js";
import { Approval } from "./approval.js";
import { fill, h, iconButton, keyed, whenChanged } from "./dom.js";
import * as format from "./format.js";
import { Graph } from "./graph.js";
import { Inspector } from "./inspector.js";
import { linkHere, place } from "./place.js";
import { poll } from "./poll.js";
import { Timeline } from "./timeline.js";
import { json } from "./values.js";

const OUT_OF_TOKENS = "workflow_token_limit_exceeded";
const TABS = { graph: Graph, timeline: Timeline, plan: Plan };

/** One run: its heading, what it asks of a person, a view of its tasks, and one node. */
export function Run(id, admin, onChange) {
  const title = h("div.title");
  const actions = h("div.actions");
  const figures = h("div.figures");
  const problem = h("p.problem", { role: "alert" });
  const fault = h("div");
  const requests = h("div.requests");
  const links = Object.keys(TABS).map((name) => h("a", name));
  const view = h("div.view");
  const inspector = Inspector(id, admin);
  const close = iconButton("close", "Close the run", () => (location.hash = ""));
  const element = h(
    "section.run",
    { "aria-label": "Run" },
    h("header", title, actions, close),
    h("div.summary", figures, problem, fault, requests),
    h("nav.tabs", { "aria-label": "Views" }, links),
    h("div.panes", view, inspector.element),
  );
  const views = {};
  let run;

  async function act(path, body) {
    await post(runUrl(id, ...path), body);
    polling.wake();
    onChange();
  }

  function perform(action, body) {
    fill(problem);
    act([action], body).catch((error) => fill(problem, error.message));
  }

  const formsOf = keyed(
    (request) => request.request_id,
    (request) =>
      Approval(request, (response) => act(["requests", request.request_id], { response })),
  );

  const drawHeading = whenChanged((name, state, error, remedy, reason, budget) => {
    fill(title, h("h1", name), format.badge(state));
    fill(actions, buttons(state, admin && error?.code === OUT_OF_TOKENS && budget, perform));
    fill(
      fault,
      error ? Fault(error, remedy, state) : reason && h("p.callout", { "data-state": state }, reason),
    );
  });

  const drawFigures = whenChanged((counts, usage, elapsed, owner) => {
    const nodes = `${format.count(format.done(counts))} / ${format.count(counts.total)}`;
    const failed = counts.failed > 0 && ["Failed", h("span.bad", format.count(counts.failed))];
    const facts = [
      ["Done", nodes],
      failed,
      ["Time", elapsed],
      ...format.usageFacts(usage),
      ["Owner", owner],
    ];
    fill(figures, format.facts(...facts, ["Id", h("code", id)]), format.bar(counts));
  });

  function draw() {
    if (!run) return;
    const tab = Object.hasOwn(TABS, place().tab) ? place().tab : "graph";
    const busy = run.tasks.find((task) => task.state === "running" || task.state === "waiting");
    const node = place().node ?? run.error?.node_id ?? (busy ?? run.tasks.at(-1)).id;
    const end =
      run.runtime_status === "Running" ? format.now() : format.seconds(run.last_updated_time);
    const ended = Math.max(...run.tasks.map((task) => task.ended ?? end));
    const { error, remedy, reason, max_tokens: budget } = run;
    drawHeading(format.titleOf(run), format.stateOf(run), error, remedy, reason, budget);
    drawFigures(
      run.counts,
      run.usage,
      format.duration(ended - format.seconds(run.created_time)),
      run.agent,
    );
    fill(requests, formsOf(run.pending));
    for (const each of links) {
      each.href = linkHere({ tab: each.textContent });
      each.ariaCurrent = each.textContent === tab ? "page" : null;
    }
    views[tab] ??= TABS[tab](id);
    fill(view, views[tab].element);
    return Promise.all([views[tab].update(run, node), inspector.update(run, node)]);
  }

  async function refresh() {
    try {
      run = await get(runUrl(id, "progress"));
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

/** Given a `budget` that was spent, resuming asks for a larger one. */
function buttons(state, budget, perform) {
  const button = (kind, label, onclick) => h(kind, { onclick }, label);
  const terminate = button("button", "Terminate", () => {
    if (confirm("End this run for good? It cannot be resumed.")) perform("terminate");
  });
  const tokens = h("input", {
    type: "number",
    min: 1,
    value: budget * 2,
    "aria-label": "New token budget",
  });
  const resume = button("button.primary", state === "partial" ? "Retry failed" : "Resume", () =>
    perform("resume", budget ? { max_tokens: tokens.valueAsNumber } : {}),
  );
  if (state === "running" || state === "waiting")
    return button("button", "Cancel", () => perform("cancel"));
  if (state === "completed" || state === "terminated") return null;
  return [state !== "partial" && terminate, budget && tokens, resume];
}

function Fault({ code, node_id: node, message }, remedy, state) {
  const at = node && [" at ", h("a", { href: linkHere({ node }) }, node)];
  const lines = [h("code", code), at, h("br"), message, h("br"), h("strong", remedy)];
  return h("p.callout", { "data-state": state }, lines);
}

function Plan(id) {
  const element = h("div.plan");
  async function update() {
    if (!element.firstChild) fill(element, json(await get(runUrl(id, "plan"))));
  }
  return { element, update };
}
