// A run, as the chat shows it: its state, its file, and a trial's projection.

import { RequestError } from "./api.js";
import { fill, h, icon, whenChanged } from "./dom.js";
import { link } from "./place.js";
import { badge, stateOf } from "./status.js";
import { Trial } from "./trial.js";

/** The run's id stands in until its progress arrives, and for good if the run has been pruned. */
export const titleOf = (id, run) => run?.title || `Run ${id.slice(0, 8)}`;

/** `draw` is given the run's progress, whenever that may have changed. */
export function RunCard(id) {
  const opener = h("a.chip", { href: link({ run: id }), title: "Open the run" });
  const about = h("p");
  const element = h("div.run-card");
  const trial = Trial(id);
  let projecting;

  const drawFacts = whenChanged((title, state, file) => {
    fill(opener, icon("graph"), h("span", { dir: "auto" }, title));
    fill(about, state && badge(state), file && h("span", { title: file }, `on ${file}`));
  });

  /** The chat's poll tells of a server that is down, and its next draw asks again. */
  function project(run) {
    projecting ??= trial
      .update(run)
      .catch((error) => error instanceof RequestError || reportError(error))
      .finally(() => (projecting = null));
  }

  function draw(run) {
    const state = run && stateOf(run);
    drawFacts(titleOf(id, run), state, run?.input_file);
    if (state === "trial") project(run);
    fill(element, opener, about, state === "trial" && trial.element);
  }

  return { id, element, draw };
}
