import { get, runUrl } from "./api.js";
import { fill, h, keyed, svg, whenChanged } from "./dom.js";
import { duration } from "./format.js";
import { select } from "./place.js";
import { layersOf, taskOf } from "./plan.js";
import { nodeLink } from "./status.js";
import { NOTICEABLE, swatch, waited, waitingNow, WAITS, WORK } from "./time.js";

const TASKS = 200;

export function Timeline(id) {
  const [work, waits] = [h("div.legend"), h("div.legend")];
  const axis = h("div.axis");
  const list = h("div");
  const element = h("div.timeline", work, waits, axis, list);
  const rowsOf = keyed((task) => task.id, Row);
  let requests = 0;
  let drawn = 0;

  async function update(run, node) {
    const request = ++requests;
    const timeline = await get(runUrl(id, "timeline"), { node });
    if (request < drawn) return;
    drawn = request;
    const tasks = layersOf(run.tasks).flat().slice(0, TASKS);
    const rows = rowsOf(tasks);
    tasks.forEach((task, i) => rows[i].draw(timeline.tasks[task.id], timeline, node));
    const seen = new Set(tasks.flatMap((task) => Object.keys(timeline.tasks[task.id].seconds)));
    const key = (kinds) =>
      Object.entries(kinds).map(([kind, name]) => seen.has(kind) && h("span", swatch(kind), name));
    fill(work, key(WORK));
    fill(waits, key(WAITS).some(Boolean) && "Waiting for", key(WAITS));
    fill(
      axis,
      [0, 1, 2, 3, 4].map((quarter) =>
        h("span", quarter ? duration(((timeline.end - timeline.start) * quarter) / 4) : "0"),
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
  const summary = h("small");
  const head = h("button.line", { onclick: () => select(id) }, h("strong", id), summary);
  const onpointerdown = (event) => select(event.target.closest("g")?.dataset.node ?? id);
  const chart = svg("svg", { "aria-hidden": true, onpointerdown });
  const now = h("p.hint.now");
  const slow = h("p.hint.slowest");

  const drawSlowest = whenChanged((slowest, usual) => {
    const links = slowest.map(([node, time], i) => [i > 0 && ", ", nodeLink(node), ` ${time}`]);
    fill(slow, links.length > 0 && ["Slowest: ", links, `. The median is ${usual}.`]);
  });

  const drawChart = whenChanged((lanes, stops, start, end) => {
    const pitch = Math.max(3, Math.min(14, Math.floor(72 / lanes.length)));
    const rectangle = ([kind, from, to], y, height) => {
      const [x, width] = [from - start, to - from].map((span) => (100 * span) / (end - start));
      const least = kind in WAITS || kind === "stopped" ? 0 : 0.3;
      return svg("rect", {
        "data-kind": kind,
        x: `${Math.min(x, 100 - least)}%`,
        width: `${Math.max(width, least)}%`,
        y,
        height,
      });
    };
    const lane = ([node, spans], i) =>
      svg(
        "g",
        { "data-node": node },
        svg("title", node),
        spans.map((span) => rectangle(span, i * pitch, pitch - 1)),
      );
    const height = lanes.length * pitch;
    chart.setAttribute("height", height);
    fill(
      chart,
      stops.map((stop) => rectangle(["stopped", ...stop], 0, height)),
      lanes.map(lane),
    );
  });

  function draw(task, { stops, start, end }, node) {
    drawChart(task.lanes, stops, start, end);
    fill(summary, waited(task));
    fill(now, waitingNow(task));
    drawSlowest(
      task.slowest
        .filter(({ seconds }) => seconds >= NOTICEABLE)
        .map(({ node, seconds, provider }) => [node, duration(seconds) + why(provider)]),
      duration(task.median),
    );
    head.ariaPressed = taskOf(node) === id;
  }
  return { element: h("div.track", { "data-task": id }, head, chart, now, slow), draw };
}

const why = (lost) => (lost ? ` (${duration(lost)} waiting for ${WAITS.provider})` : "");
