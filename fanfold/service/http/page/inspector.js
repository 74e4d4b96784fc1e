import { get, runUrl } from "./api.js";
import { fill, h, whenChanged } from "./dom.js";
import { badge, clock, count, duration, facts, taskOf, usageFacts } from "./format.js";
import { linkHere } from "./place.js";
import { json, plain, result } from "./values.js";

const LISTED = 30;
const LOG_LINES = 200;
const SAID_ELSEWHERE = ["seq", "time", "level", "event", "workflow_id", "agent", "task", "args"];

/** One node: its result, what it was asked, its attempts and, for the admin, its log. */
export function Inspector(id, admin) {
  const element = h("section.inspector", { "aria-label": "Node", tabindex: 0 });
  let wanted;
  let loaded;

  const draw = whenChanged((node, parts, log) => {
    const given = node.attempts.findLast((attempt) => attempt.given)?.given;
    const parent = taskOf(node.node_id);
    const focused = element.querySelector("a:focus")?.href;
    fill(
      element,
      h(
        "header",
        h("h2", node.node_id),
        badge(node.state),
        parent !== node.node_id && nodeLink(parent, `all of ${parent}`),
      ),
      facts(
        node.task.agent && ["Specialist", node.task.agent],
        node.task.tool && ["Tool", node.task.tool],
        node.ended && ["Time", duration(node.ended - node.started)],
        ...usageFacts(node.usage),
      ),
      node.error &&
        h(
          "p.callout",
          { "data-state": "failed" },
          h("code", node.error.code),
          h("br"),
          node.error.message,
          h("br"),
          h("strong", node.remedy),
        ),
      "result" in node && part("Result", result(node.result)),
      parts.map(({ title, nodes, next }) => nodes.length > 0 && part(title, nodeList(nodes, next))),
      "source" in node && part("Item", result(node.source)),
      part("Task", given ? plain(given) : json(node.task)),
      node.attempts.length > 0 && part("Attempts", h("ol.rows", node.attempts.map(attemptRow))),
      log?.entries.length > 0 &&
        part("Log", logList(log, `fanfold logs ${id} --node '${node.node_id}'`, node.node_id)),
    );
    [...element.querySelectorAll("a")].find((link) => link.href === focused)?.focus();
  });

  async function list(title, query) {
    return { title, ...(await get(runUrl(id, "nodes"), { limit: LISTED, ...query })) };
  }

  function partsOf(task) {
    if (task.shape !== "map")
      return task.levels.map((level, i) => list(`Calls at level ${i + 1}`, { task: level.task }));
    return ["Failed", "Running", "Completed"].map((state) =>
      list(`${state} items`, { task: task.id, state: state.toLowerCase() }),
    );
  }

  async function update(run, name) {
    const task = run.tasks.find((each) => each.id === taskOf(name));
    const version = JSON.stringify([name, run.last_updated_time, task]);
    if (version === loaded && task?.state !== "running") return;
    if (name !== wanted) element.scrollTop = 0;
    wanted = name;
    const whole = task?.id === name && task.shape !== "single";
    const [node, parts, log] = await Promise.all([
      get(runUrl(id, "nodes", name)).catch((error) =>
        error.status === 404 ? null : Promise.reject(error),
      ),
      Promise.all(whole ? partsOf(task) : []),
      admin && !(whole && task.shape === "map")
        ? get(runUrl(id, "logs"), { node: name, limit: LOG_LINES })
        : null,
    ]);
    if (name !== wanted || !node) return;
    draw(node, parts, log);
    loaded = version;
  }
  return { element, update };
}

const part = (title, ...content) => [h("h3.label", title), content];
const nodeLink = (node, text = node) => h("a", { href: linkHere({ node }) }, text);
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
  const dot = h("i.dot", { "data-state": outcome });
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
