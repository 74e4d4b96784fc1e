import { events, runUrl } from "./api.js";
import { fill, h, keyed, svg } from "./dom.js";
import { count, duration, now, seconds, taskOf } from "./format.js";
import { layersOf } from "./graph.js";
import { select } from "./place.js";
import { Record } from "./spans.js";

const TASKS = 200;
const LANES = 48;
const WAITS = {
  dependencies: "dependencies",
  slot: "a slot",
  limiter: "the rate limit",
  wait: "a timer",
  person: "a person",
};
const WORK = { running: "running", completed: "completed", failed: "failed", stopped: "stopped" };

export function Timeline(id) {
  const axis = h("div.axis");
  const list = h("div");
  const key = (kinds) =>
    Object.entries(kinds).map(([kind, name]) => h("span", h("i", { "data-kind": kind }), name));
  const element = h(
    "div.timeline",
    h("div.legend", key(WORK)),
    h("div.legend", "Waiting for", key(WAITS)),
    axis,
    list,
  );
  const rowsOf = keyed((task) => task.id, Row);
  let record;
  let after = 0;
  let reading;

  async function read() {
    for (let before = -1; before !== after;) {
      before = after;
      for await (const event of events(`${runUrl(id, "events")}?follow=false&after=${after}`)) {
        record.add(event);
        after = event.seq;
      }
    }
  }

  async function update(run, node) {
    record ??= new Record(run.tasks);
    await (reading ??= read().finally(() => (reading = null)));
    const start = seconds(run.created_time);
    const end = Math.max(record.last, start + 0.001, run.runtime_status === "Running" ? now() : 0);
    const tasks = layersOf(run.tasks).flat().slice(0, TASKS);
    const rows = rowsOf(tasks);
    rows.forEach((row, i) => row.draw(record.lanes(tasks[i].id), record.stops, start, end, node));
    fill(
      axis,
      [0, 1, 2, 3, 4].map((quarter) =>
        h("span", quarter ? duration(((end - start) * quarter) / 4) : "0"),
      ),
    );
    const more = run.tasks.length > TASKS && h("p.hint", `These are the first ${TASKS} tasks.`);
    fill(
      list,
      rows.map((row) => row.element),
      more,
    );
  }
  return { element, update };
}

function Row({ id }) {
  const waited = h("small");
  const head = h("button.line", { onclick: () => select(id) }, h("strong", id), waited);
  const onpointerdown = (event) => select(event.target.closest("g")?.dataset.node ?? id);
  const chart = svg("svg", { "aria-hidden": true, onpointerdown });

  function draw(lanes, stops, start, end, node) {
    const every = Math.ceil(lanes.length / LANES);
    const shown = lanes.filter((_, i) => i % every === 0);
    const pitch = Math.max(3, Math.min(14, Math.floor(72 / shown.length)));
    const rectangle = ({ kind, from, to = end }, y, height) => {
      const [x, width] = [from - start, Math.max(to - from, 0)].map(
        (span) => (100 * span) / (end - start),
      );
      const least = kind in WAITS || kind === "stopped" ? 0 : 0.3;
      return svg("rect", {
        "data-kind": kind,
        x: `${Math.min(x, 100 - least)}%`,
        width: `${Math.max(width, least)}%`,
        y,
        height,
      });
    };
    const height = shown.length * pitch;
    const lane = ({ node, spans }, i) =>
      svg(
        "g",
        { "data-node": node },
        svg("title", node),
        spans.map((span) => rectangle(span, i * pitch, pitch - 1)),
      );
    chart.setAttribute("height", height);
    fill(
      chart,
      shown.map(lane),
      stops.filter((stop) => stop.to).map((stop) => rectangle(stop, 0, height)),
    );
    fill(waited, summary(lanes, end));
    head.ariaPressed = taskOf(node) === id;
  }
  return { element: h("div.track", { "data-task": id }, head, chart), draw };
}

/** Over all of a task's nodes, though only some are drawn. */
function summary(lanes, end) {
  const totals = {};
  for (const { spans } of lanes) {
    for (const { kind, from, to = end } of spans)
      totals[kind] = (totals[kind] ?? 0) + (to - from) / lanes.length;
  }
  const waits = Object.keys(WAITS).filter((kind) => totals[kind] >= 0.05);
  const told = waits.map((kind) => `${duration(totals[kind])} for ${WAITS[kind]}`).join(", ");
  if (lanes.length === 1) return told && `waited ${told}`;
  return `${count(lanes.length)} nodes${told && `; on average they waited ${told}`}`;
}
