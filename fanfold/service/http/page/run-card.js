// A run, as the chat shows it under the reply that started it.

import { fill, h, icon, whenChanged } from "./dom.js";
import { link } from "./place.js";
import { badge, stateOf } from "./status.js";

/** The run's id stands in until its progress arrives, and for good if the run has been pruned. */
export const titleOf = (id, run) => run?.title || `Run ${id.slice(0, 8)}`;

/** `draw` is given the run's progress, whenever that may have changed. */
export function RunCard(id) {
  const opener = h("a.chip", { href: link({ run: id }), title: "Open the run" });
  const about = h("p");
  const element = h("div.run-card", opener, about);

  const drawFacts = whenChanged((title, state, file) => {
    fill(opener, icon("graph"), h("span", { dir: "auto" }, title));
    fill(about, state && badge(state), file && h("span", { title: file }, `on ${file}`));
  });

  function draw(run) {
    drawFacts(titleOf(id, run), run && stateOf(run), run?.input_file);
  }

  return { id, element, draw };
}
