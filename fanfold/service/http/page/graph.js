// The plan from top to bottom. CSS places the cards, and the edges are drawn to where they land.

import { fill, h, icon, svg, whenChanged } from "./dom.js";
import { clock, cost, count, duration, tokens } from "./format.js";
import { Grid } from "./grid.js";
import { select } from "./place.js";
import { inputsOf, layersOf, taskOf } from "./plan.js";
import { badge, done, stateOfTask } from "./status.js";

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
    // The edge goes round the side, because a straight one would cross the rows in between.
    const [y1, y2] = [a.offsetTop + 26, b.offsetTop + 26];
    const x = 14 - 3 * Math.min(to.row - from.row - 2, 3);
    return `M${a.offsetLeft} ${y1}H${x + 8}q-8 0 -8 8V${y2 - 8}q0 8 8 8H${b.offsetLeft}m-5 -4l5 4l-5 4`;
  }
  const [x1, y1] = [a.offsetLeft + a.offsetWidth / 2, a.offsetTop + a.offsetHeight];
  const [x2, y2] = [b.offsetLeft + b.offsetWidth / 2, b.offsetTop - 1];
  const bend = Math.max(y1, y2 - 37);
  return `M${x1} ${y1}V${bend}C${x1} ${bend + 24} ${x2} ${bend + 6} ${x2} ${y2 - 7}V${y2}m-4 -5l4 5l4 -5`;
}

const kindOf = ({ type }) => (type === "earlier_answers" ? "earlier" : type);

function Card(id, { id: name, shape }) {
  const head = h("button.head", { onclick: () => select(name) });
  const grid = shape === "map" ? Grid(id, name) : null;
  const element = h(`div.card.${shape}`, { "data-task": name }, head, grid?.element);
  const draw = whenChanged((task, state, selected) => {
    element.dataset.state = state;
    head.ariaPressed = selected;
    fill(
      head,
      h("span.kind", icon(task.grouped ? "tree" : shape === "single" ? kindOf(task) : shape)),
      h("span.line", h("strong", name), badge(state)),
      phrases(details(task)),
      phrases(forecast(task)),
    );
  });

  async function update(run, task, node) {
    draw(task, stateOfTask(task, run), taskOf(node) === name);
    await grid?.update(run, task, node);
  }
  return { element, update };
}

/** A line breaks only between its phrases, so that no figure is parted from its unit. */
function phrases(all) {
  const shown = all.filter(Boolean).map((each, i) => [i > 0 && " · ", h("span", each)]);
  return shown.length > 0 && h("small", shown);
}

function forecast(task) {
  return [
    task.seconds_left > 0 && `about ${duration(task.seconds_left)} left`,
    task.projected_cost && `about ${cost(task.projected_cost)} in all`,
  ];
}

function details(task) {
  const calls = task.levels.reduce((sum, level) => sum + level.calls, 0);
  return [
    task.target ?? task.type,
    task.items != null &&
      `${count(done(task.counts))}/${count(task.items)}${task.grouped ? " groups" : ""}`,
    task.items != null && task.counts.skipped > 0 && `${count(task.counts.skipped)} skipped`,
    task.rounds && `${task.rounds.begun}/${task.rounds.max_rounds} rounds`,
    task.rounds?.ran_out && "ran out",
    calls > 1 && `${count(calls)} calls`,
    task.seconds != null && duration(task.seconds),
    task.state === "waiting" && task.type === "wait" && `until ${clock(task.due)}`,
    task.usage.cost != null
      ? cost(task.usage.cost)
      : task.usage.total_tokens && `${tokens(task.usage.total_tokens)} tokens`,
    task.usage.reused_replies && `${count(task.usage.reused_replies)} reused`,
  ];
}
