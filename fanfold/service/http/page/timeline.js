import { events, runUrl } from "./api.js";
import { fill, h, keyed, svg, whenChanged } from "./dom.js";
import { count, duration, now, seconds } from "./format.js";
import { select } from "./place.js";
import { layersOf, taskOf } from "./plan.js";
import { isWork, overlap, Spans } from "./spans.js";
import { nodeLink } from "./status.js";

const TASKS = 200;
const LANES = 48;
const SLOWEST = 3;
const NOTICEABLE = 0.05;
const WAITS = {
  dependencies: "dependencies",
  engine: "the engine",
  slot: "a slot",
  rate_limit: "the rate limit",
  provider: "a failing provider",
  budget: "the budget",
  cache: "the provider's cache",
  flex: "room on the flex tier",
  retry: "a retry",
  timer: "a timer",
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
    record ??= new Spans(run);
    await (reading ??= read().finally(() => (reading = null)));
    const start = seconds(run.created_time);
    const end = Math.max(record.last, start + 0.001, run.runtime_status === "Running" ? now() : 0);
    const tasks = layersOf(run.tasks).flat().slice(0, TASKS);
    const rows = rowsOf(tasks);
    const jams = {};
    tasks.forEach(({ id, pool }, i) => {
      jams[pool] ??= record.jams(pool, start, end);
      rows[i].draw(record.lanes(id), record.stops, jams[pool], start, end, node);
    });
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

  const slow = h("p.hint.slowest");
  const drawSlowest = whenChanged((slowest, usual) => {
    const links = slowest.map(([node, time], i) => [i > 0 && ", ", nodeLink(node), ` ${time}`]);
    fill(slow, links.length > 0 && ["Slowest: ", links, `. The median is ${usual}.`]);
  });

  function draw(lanes, stops, jams, start, end, node) {
    const times = new Map(lanes.map((lane) => [lane, workTime(lane, end)]));
    const ranked = lanes.toSorted((a, b) => times.get(b) - times.get(a));
    const slowest = ranked
      .slice(0, SLOWEST)
      .filter((lane) => lanes.length > 1 && times.get(lane) >= NOTICEABLE);
    const every = Math.ceil(lanes.length / LANES);
    const shown = lanes.filter(
      (lane, i) => i % every === 0 || slowest.includes(lane) || lane.node === node,
    );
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
    const lane = ({ node, spans, holds }, i) =>
      svg(
        "g",
        { "data-node": node },
        svg("title", node),
        [...spans, ...holds, ...jammed(spans, jams)].map((span) =>
          rectangle(span, i * pitch, pitch - 1),
        ),
      );
    chart.setAttribute("height", height);
    fill(
      chart,
      shown.map(lane),
      stops.filter((stop) => stop.to).map((stop) => rectangle(stop, 0, height)),
    );
    fill(waited, summary(lanes, jams, end));
    drawSlowest(
      slowest.map((lane) => [lane.node, duration(times.get(lane)) + why(lane, end)]),
      duration(times.get(ranked[ranked.length >> 1])),
    );
    head.ariaPressed = taskOf(node) === id;
  }
  return { element: h("div.track", { "data-task": id }, head, chart, slow), draw };
}

const length = (spans, end) => spans.reduce((sum, { from, to = end }) => sum + to - from, 0);

/** A node's own time. Waiting in a queue behind other nodes does not make it slow. */
function workTime({ spans, holds }, end) {
  return (
    length(spans.filter(isWork), end) -
    length(
      holds.filter((hold) => hold.kind !== "provider"),
      end,
    )
  );
}

function why({ holds }, end) {
  const backedOff = length(
    holds.filter((hold) => hold.kind === "provider"),
    end,
  );
  return backedOff ? ` (${duration(backedOff)} waiting for ${WAITS.provider})` : "";
}

/** The parts of a node's waits for a slot that had another cause. */
function jammed(spans, jams) {
  return spans
    .filter((span) => span.kind === "slot")
    .flatMap((span) =>
      jams
        .filter((jam) => overlap(span, jam) > 0)
        .map(({ kind, from, to }) => ({
          kind,
          from: Math.max(from, span.from),
          to: Math.min(to, span.to),
        })),
    );
}

/** The summary covers all of a task's nodes, though only some are drawn. */
function summary(lanes, jams, end) {
  const totals = {};
  const add = (kind, time) => (totals[kind] = (totals[kind] ?? 0) + time / lanes.length);
  for (const { spans, holds } of lanes) {
    for (const { kind, from, to = end } of [...spans, ...holds]) add(kind, to - from);
    for (const { kind, from, to } of jammed(spans, jams)) {
      add(kind, to - from);
      add("slot", from - to);
    }
  }
  const waits = Object.keys(WAITS).filter((kind) => totals[kind] >= NOTICEABLE);
  waits.sort((a, b) => totals[b] - totals[a]);
  const told = waits.map((kind) => `${duration(totals[kind])} for ${WAITS[kind]}`).join(", ");
  if (lanes.length === 1) return told && `waited ${told}`;
  return `${count(lanes.length)} nodes${told && `; on average they waited ${told}`}`;
}
