// A map's items are drawn on one canvas, because 10,000 elements would be slow to update.

import { get, runUrl } from "./api.js";
import { fill, h } from "./dom.js";
import { count } from "./format.js";
import { select } from "./place.js";

const PAGE = 10_000;
const STATES = {
  p: "pending",
  r: "running",
  w: "waiting",
  c: "completed",
  f: "failed",
  s: "skipped",
};

export function Grid(id, name) {
  const label = `Items of ${name}. Move with the arrow keys, and open with Enter.`;
  const canvas = h("canvas", { tabindex: 0, role: "application", "aria-label": label });
  const caption = h("small.caption", { "aria-live": "polite" });
  const pager = h("select", { "aria-label": "Items shown", hidden: true, onchange: load });
  const element = h("div.grid", { hidden: true }, canvas, caption, pager);
  let page = { start: 0, states: "" };
  let pitch = 1;
  let columns = 1;
  let cursor = 0;
  let selected = -1;
  let loaded;

  function colour(variable) {
    canvas.style.color = `var(--${variable})`;
    return getComputedStyle(canvas).color;
  }

  function draw() {
    const { states, start } = page;
    const scale = devicePixelRatio;
    const width = Math.floor(canvas.clientWidth * scale);
    if (!width || !states) return;
    // Sizes are whole device pixels, so that the smallest cells stay sharp.
    pitch = Math.round(
      scale * Math.min(18, Math.max(4, Math.sqrt((canvas.clientWidth * 110) / states.length))),
    );
    columns = Math.max(1, Math.floor(width / pitch));
    canvas.width = width;
    canvas.height = Math.ceil(states.length / columns) * pitch;
    canvas.style.height = `${canvas.height / scale}px`;
    const side = pitch - Math.max(1, Math.round(pitch / 6));
    const corner = (i) => [(i % columns) * pitch, Math.floor(i / columns) * pitch];
    const pen = canvas.getContext("2d");
    for (const [letter, state] of Object.entries(STATES)) {
      pen.fillStyle = colour(`${state}-fill`);
      for (let i = states.indexOf(letter); i >= 0; i = states.indexOf(letter, i + 1)) {
        if (side < 6 * scale) {
          pen.fillRect(...corner(i), side, side);
        } else {
          pen.beginPath();
          pen.roundRect(...corner(i), side, side, side / 4);
          pen.fill();
        }
      }
    }
    pen.strokeStyle = colour("ink");
    pen.lineWidth = 2 * scale;
    for (const i of [selected - start, canvas.matches(":focus-visible") ? cursor : -1]) {
      if (states[i])
        pen.strokeRect(...corner(i).map((at) => at + scale / 2), side - scale, side - scale);
    }
  }

  const nodeAt = (i) => `${name}[${page.start + i}]`;
  const describe = (i) => page.states[i] && `${nodeAt(i)} ${STATES[page.states[i]]}`;

  function under({ offsetX, offsetY }) {
    const [column, row] = [offsetX, offsetY].map((at) =>
      Math.floor((at * devicePixelRatio) / pitch),
    );
    return column < columns ? row * columns + column : -1;
  }

  function onkeydown(event) {
    const last = page.states.length - 1;
    const steps = {
      ArrowLeft: -1,
      ArrowRight: 1,
      ArrowUp: -columns,
      ArrowDown: columns,
      Home: -last,
      End: last,
    };
    if (event.key === "Enter" || event.key === " ") select(nodeAt(cursor));
    else if (event.key in steps) cursor = Math.max(0, Math.min(last, cursor + steps[event.key]));
    else return;
    event.preventDefault();
    fill(caption, describe(cursor));
    draw();
  }

  async function load() {
    page = await get(runUrl(id, "states", name), { start: pager.value || 0, limit: PAGE });
    const pages = Math.ceil(page.total / PAGE);
    if (pages !== pager.length) {
      const option = (start) => h("option", { value: start }, `Items from ${count(start)}`);
      fill(
        pager,
        Array.from({ length: pages }, (_, i) => option(i * PAGE)),
      );
    }
    pager.hidden = pages < 2;
    element.hidden = !page.total;
    draw();
  }

  async function update(run, task, node) {
    const before = selected;
    selected = node.startsWith(`${name}[`) ? Number.parseInt(node.slice(name.length + 1), 10) : -1;
    const version = JSON.stringify([run.last_updated_time, task.items, task.counts]);
    if (version !== loaded) await load();
    else if (selected !== before) draw();
    loaded = version;
  }

  canvas.addEventListener("keydown", onkeydown);
  canvas.addEventListener("pointermove", (event) => (canvas.title = describe(under(event)) ?? ""));
  canvas.addEventListener(
    "click",
    (event) => describe(under(event)) && select(nodeAt((cursor = under(event)))),
  );
  for (const type of ["focus", "blur", "themechange"]) canvas.addEventListener(type, draw);
  new ResizeObserver(() => requestAnimationFrame(draw)).observe(element);
  return { element, update };
}
