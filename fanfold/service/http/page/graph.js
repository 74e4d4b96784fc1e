// The plan from top to bottom. CSS places the cards, and the edges are drawn to where they land.

import { fill, h, icon, svg, whenChanged } from "./dom.js";
import {
  badge,
  clock,
  cost,
  count,
  done,
  duration,
  stateOfTask,
  taskOf,
  tokens,
} from "./format.js";
import { Grid } from "./grid.js";
import { select } from "./place.js";

export const inputsOf = (task) => (task.source ? [...task.needs, task.source] : task.needs);

/** The tasks in rows, each task below all that it needs, and near them. */
export function layersOf(tasks) {
  const layers = [];
  const across = new Map();
  let left = tasks;
  while (left.length) {
    const middle = (task) =>
      inputsOf(task).reduce((sum, id) => sum + across.get(id), 0) / inputsOf(task).length || 0;
    const layer = left.filter((task) => inputsOf(task).every((id) => across.has(id)));
    layer.sort((a, b) => middle(a) - middle(b));
    layer.forEach((task, i) => across.set(task.id, (i + 0.5) / layer.length));
    left = left.filter((task) => !across.has(task.id));
    layers.push(layer);
  }
  return layers;
}

export function Graph(id) {
  const edges = svg("svg.edges", { "aria-hidden": true });
  const element = h("div.graph", edges);
  const cards = new Map();
  let tasks = [];

  function drawEdges() {
    const paths = tasks.flatMap((task) =>
      inputsOf(task).map((input) => {
        const d = route(cards.get(input), cards.get(task.id));
        return svg("path", { d, "data-state": task.state });
      }),
    );
    fill(edges, paths);
  }

  async function update(run, node) {
    tasks = run.tasks;
    if (!cards.size) {
      const rows = layersOf(tasks).map((layer, row) => {
        for (const task of layer) cards.set(task.id, { row, ...Card(id, task) });
        return h(
          "div.layer",
          layer.map((task) => cards.get(task.id).element),
        );
      });
      fill(element, edges, rows);
    }
    await Promise.all(tasks.map((task) => cards.get(task.id).update(run, task, node)));
    redraw(tasks.map((task) => task.state));
  }

  const redraw = whenChanged(drawEdges);
  new ResizeObserver(drawEdges).observe(element);
  return { element, update };
}

function route(from, to) {
  const [a, b] = [from.element, to.element];
  if (to.row - from.row > 1) {
    // The edge goes round the side, since straight down it would seem to pass through the tasks between.
    const [y1, y2] = [a.offsetTop + 26, b.offsetTop + 26];
    const x = 14 - 3 * Math.min(to.row - from.row - 2, 3);
    return `M${a.offsetLeft} ${y1}H${x + 8}q-8 0 -8 8V${y2 - 8}q0 8 8 8H${b.offsetLeft}m-5 -4l5 4l-5 4`;
  }
  const [x1, y1] = [a.offsetLeft + a.offsetWidth / 2, a.offsetTop + a.offsetHeight];
  const [x2, y2] = [b.offsetLeft + b.offsetWidth / 2, b.offsetTop - 1];
  const bend = Math.max(y1, y2 - 37);
  return `M${x1} ${y1}V${bend}C${x1} ${bend + 24} ${x2} ${bend + 6} ${x2} ${y2 - 7}V${y2}m-4 -5l4 5l4 -5`;
}

function Card(id, { id: name, shape }) {
  const head = h("button.head", { onclick: () => select(name) });
  const grid = shape === "map" ? Grid(id, name) : null;
  const element = h(`div.card.${shape}`, { "data-task": name }, head, grid?.element);
  const draw = whenChanged((task, state, selected) => {
    element.dataset.state = state;
    head.ariaPressed = selected;
    fill(
      head,
      h("span.kind", icon(task.grouped ? "tree" : shape === "single" ? task.type : shape)),
      h("span.line", h("strong", name), badge(state)),
      h("small", details(task).filter(Boolean).join(" · ")),
    );
  });

  async function update(run, task, node) {
    draw(task, stateOfTask(task, run), taskOf(node) === name);
    await grid?.update(run, task, node);
  }
  return { element, update };
}

function details(task) {
  const calls = task.levels.reduce((sum, level) => sum + level.calls, 0);
  return [
    task.target ?? task.type,
    task.items != null &&
      `${count(done(task.counts))}/${count(task.items)}${task.grouped ? " groups" : ""}`,
    task.items != null && task.counts.skipped > 0 && `${count(task.counts.skipped)} skipped`,
    calls > 1 && `${count(calls)} calls`,
    task.seconds != null && duration(task.seconds),
    task.seconds_left > 0 && `about ${duration(task.seconds_left)} left`,
    task.projected_cost && `${cost(task.projected_cost)} in all`,
    task.state === "waiting" && task.type === "wait" && `until ${clock(task.due)}`,
    task.usage.cost != null
      ? cost(task.usage.cost)
      : task.usage.total_tokens && `${tokens(task.usage.total_tokens)} tokens`,
    task.usage.reused_replies && `${count(task.usage.reused_replies)} reused`,
  ];
}
