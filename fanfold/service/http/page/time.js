// Where a node's time went, in words.

import { get, runUrl } from "./api.js";
import { fill, h } from "./dom.js";
import { count, duration } from "./format.js";

export const NOTICEABLE = 0.05;
export const WORK = {
  running: "running",
  completed: "completed",
  failed: "failed",
  interrupted: "interrupted",
  stopped: "run stopped",
};
export const WAITS = {
  dependencies: "dependencies",
  engine: "the engine",
  slot: "a slot",
  concurrency: "the model's max_concurrency",
  rate_limit: "the rate limit",
  provider: "a failing provider",
  budget: "the budget",
  cache: "the provider's cache",
  flex: "room on the flex tier",
  batch: "a batch",
  pack: "a pack to fill",
  distinct: "an equal item",
  tool: "a tool",
  retry: "a retry",
  timer: "a timer",
  person: "a person",
};

export const swatch = (kind) => h("i.swatch", { "data-kind": kind });
const waitsIn = (kinds) => Object.entries(kinds).filter(([kind]) => kind in WAITS);

export function waited({ nodes, seconds }) {
  const told = waitsIn(seconds)
    .filter(([, time]) => time >= NOTICEABLE)
    .map(([kind, time]) => `${duration(time)} for ${WAITS[kind]}`)
    .join(", ");
  if (nodes <= 1) return told && `waited ${told}`;
  return `${count(nodes)} nodes${told && `; on average they waited ${told}`}`;
}

export function waitingNow({ nodes, now }) {
  const told = waitsIn(now).map(([kind, some]) =>
    nodes > 1 ? `${count(some)} for ${WAITS[kind]}` : `for ${WAITS[kind]}`,
  );
  return told.length ? `Waiting now${nodes > 1 ? ":" : ""} ${told.join(", ")}.` : "";
}

/** The inspector's account of one node. It loads by itself, since a long log is slow to read. */
export function NodeTime(id) {
  const element = h("div");
  let wanted;
  let loading = false;

  function draw(time) {
    const row = ([kind, seconds]) =>
      h(
        "li",
        swatch(kind),
        h("span.kind", kind in WAITS ? `waiting for ${WAITS[kind]}` : WORK[kind]),
        h("small", duration(seconds)),
      );
    const kinds = Object.entries(time.seconds).filter(([, seconds]) => seconds >= NOTICEABLE);
    const now = waitingNow(time);
    fill(
      element,
      (now || kinds.some(([kind]) => kind in WAITS)) && [
        h("h3.label", time.nodes > 1 ? "Time of the average node" : "Time"),
        now && h("p.hint", now),
        h("ul.rows.time", kinds.map(row)),
      ],
    );
  }

  async function update(node) {
    if (node !== wanted?.node) fill(element);
    wanted = { node };
    if (loading) return;
    loading = true;
    for (let asked; asked !== wanted;) {
      asked = wanted;
      // The inspector's own requests report a server that cannot be reached.
      const time = await get(runUrl(id, "nodes", asked.node, "time")).catch(() => null);
      if (time && asked.node === wanted.node) draw(time);
    }
    loading = false;
  }
  return { element, update };
}
