import { get, runUrl } from "./api.js";
import { fill, h, iconButton, whenChanged } from "./dom.js";
import { clock, count, duration } from "./format.js";
import { linkHere, place, select } from "./place.js";
import { taskOf } from "./plan.js";
import { openTranscript } from "./requests.js";
import { TableResult, valueResult } from "./results.js";
import { badge, facts, failureCallout, isRefusal, nodeLink, usageFacts } from "./status.js";
import { NodeTime } from "./time.js";
import { isRows, json, plain, result } from "./values.js";

const LISTED = 30;
const ROWS = 10;
const LOG_LINES = 200;
/** A log line leaves these fields out, because the inspector shows them elsewhere. */
const SAID_ELSEWHERE = ["seq", "time", "level", "event", "workflow_id", "agent", "task", "args"];

/** One node: its result, what it was asked, its attempts and, for the admin, its log. */
export function Inspector(id, admin) {
  const element = h("section.inspector", { "aria-label": "Node", tabindex: 0 });
  const close = iconButton("close", "Close the details", () => select(null));
  const time = NodeTime(id);
  let wanted;
  let loaded;
  let table;

  // `task` is given if the node is a whole task.
  const draw = whenChanged((node, task, levels, log) => {
    const given = node.attempts.findLast((attempt) => attempt.given)?.given;
    const parent = taskOf(node.node_id);
    const focused = element.querySelector("a:focus")?.href;
    const state = isRefusal(node.error) ? "refused" : node.partial ? "partial" : node.state;
    const failed = task?.items != null && task.counts.failed;
    const causes = { href: linkHere({ tab: "failures", node: null }) };
    fill(
      element,
      h("header", h("h2", node.node_id), badge(state), close),
      facts(
        parent !== node.node_id && ["Part of", nodeLink(parent)],
        node.task.agent && ["Specialist", node.task.agent],
        node.task.tool && ["Tool", node.task.tool],
        failed > 0 && ["Failed", h("a.bad", causes, `${count(failed)} of ${count(task.items)}`)],
        node.ended && ["Time", duration(task?.seconds ?? node.ended - node.started)],
        ...usageFacts(node.usage),
      ),
      node.error && state !== "refused" && failureCallout({ ...node.error, remedy: node.remedy }),
      table
        ? part("Result", table.element)
        : "result" in node &&
          valueResult(id, node.node_id, node.task, node.result, h("h3.label", "Result")),
      "source" in node && part("Item", result(node.source)),
      levels.map(
        ({ nodes, next }, i) =>
          nodes.length > 0 && part(`Calls at level ${i + 1}`, nodeList(nodes, next)),
      ),
      part("Task", given || node.task.sql ? plain(node.task.sql ?? given) : json(node.task)),
      node.task.agent && node.attempts.length > 0 && transcriptButton(id, node.node_id),
      time.element,
      node.attempts.length > 0 && part("Attempts", h("ol.rows", node.attempts.map(attemptRow))),
      log?.entries.length > 0 &&
        part("Log", logList(log, `fanfold logs ${id} --node '${node.node_id}'`, node.node_id)),
    );
    [...element.querySelectorAll("a")].find((link) => link.href === focused)?.focus();
  });

  async function update(run, name) {
    close.hidden = !place().node;
    const task = run.tasks.find((each) => each.id === taskOf(name));
    const version = JSON.stringify([name, run.last_updated_time, task]);
    if (version === loaded && task?.state !== "running" && name === wanted)
      return table?.update(task);
    if (name !== wanted) [element.scrollTop, table] = [0, null];
    wanted = name;
    time.update(name);
    const whole = task?.id === name ? task : null;
    const callsAt = (level) => get(runUrl(id, "nodes"), { task: level.task, limit: LISTED });
    const [node, levels, log] = await Promise.all([
      get(runUrl(id, "nodes", name)).catch((error) =>
        error.status === 404 ? null : Promise.reject(error),
      ),
      Promise.all(whole?.levels.map(callsAt) ?? []),
      admin && whole?.shape !== "map"
        ? get(runUrl(id, "logs"), { node: name, limit: LOG_LINES })
        : null,
    ]);
    if (name !== wanted || !node) return;
    table =
      whole?.items != null || isRows(node.result, task)
        ? (table ?? TableResult(id, name, task, ROWS))
        : null;
    draw(node, whole, levels, log);
    await table?.update(task);
    loaded = version;
  }
  return { element, update };
}

const part = (title, ...content) => [h("h3.label", title), content];
const transcriptButton = (id, node) =>
  h("button", { onclick: () => openTranscript(id, node) }, "Transcript");
const took = ({ started, ended }) => ended && duration(ended - started);

function nodeList(nodes, next) {
  const row = (node) =>
    h(
      "li",
      h("i.dot", { "data-state": node.state }),
      nodeLink(node.node_id),
      h("code", node.error?.code),
      h("small", took(node)),
    );
  return [
    h("ul.rows", nodes.map(row)),
    next !== null && h("p.hint", `These are the first ${LISTED}.`),
  ];
}

function attemptRow(attempt) {
  const { outcome = "unfinished", code, started } = attempt;
  const dot = h("i.dot", { "data-state": isRefusal(attempt) ? "refused" : outcome });
  return h(
    "li",
    dot,
    h("span", clock(started)),
    h("code", code ?? outcome),
    h("small", took(attempt)),
  );
}

function logList({ entries, next }, command, node) {
  const row = (entry) => {
    const said = ([name, value]) =>
      value === null || SAID_ELSEWHERE.includes(name) || (name === "node_id" && value === node);
    const fields = Object.entries(entry).filter((field) => !said(field));
    return h(
      "li",
      { "data-level": entry.level },
      h("time", clock(entry.time)),
      h(
        "div",
        h("strong", entry.event),
        fields.map(([name, value]) => [" ", h("span", h("small", `${name}=`), String(value))]),
      ),
    );
  };
  const more =
    next !== null &&
    h("p.hint", `These are the first ${count(LOG_LINES)}. For all: `, h("code", command));
  return [h("ol.log", entries.map(row)), more];
}
