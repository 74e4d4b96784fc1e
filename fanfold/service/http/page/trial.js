// What a trial covered, and what the whole run would take.

import { get, post, runUrl } from "./api.js";
import { fill, h } from "./dom.js";
import { cost, count, duration } from "./format.js";
import { guarded } from "./guard.js";
import { link } from "./place.js";
import { stateOf } from "./status.js";

const OVER = {
  max_nodes: " It has more nodes than its owner allows, so it would not finish.",
  max_tokens: " That is over its budget of tokens, so it would be suspended on the way.",
  max_cost: " That is over its budget in dollars, so it would be suspended on the way.",
};

export function Trial(id) {
  const element = h("div");
  const problem = h("p.problem", { role: "alert" });
  const runWhole = () =>
    post(runUrl(id, "whole")).then(
      (whole) => (location.hash = link({ run: whole.workflow_id })),
      (error) => fill(problem, error.message),
    );
  const start = h("div.actions", guarded("button.primary", "Run the whole plan", runWhole));
  let loaded;

  async function update(run) {
    if (!run.trial || run.last_updated_time === loaded) return;
    // Only the whole status of a finished trial has the projection.
    const { trial } = stateOf(run) === "trial" ? await get(runUrl(id)) : run;
    const { items, untried, projection } = trial;
    const stopped = untried.length ? `, and it stops before ${untried.join(", ")}` : "";
    const scope = `This is a trial on at most ${count(items)} items of each map${stopped}.`;
    fill(
      element,
      h(
        "div.callout",
        { "data-state": "trial" },
        h("p", scope, " Its counts and summaries cover only those."),
        projection && [h("strong", forecast(projection, untried)), start, problem],
      ),
    );
    loaded = run.last_updated_time;
  }
  return { element, update };
}

const bill = (figures) =>
  `${count(figures.calls)} calls, ${count(figures.tokens)} tokens, ` +
  (figures.cost == null ? "an unknown cost" : cost(figures.cost));

function forecast(whole, untried) {
  const subject = untried.length ? "Up to there, the whole run" : "The whole run";
  const time = whole.seconds == null ? "" : `, ${duration(whole.seconds)}`;
  const bound = whole.at_most
    ? `At the largest: ${bill(whole.at_most)}`
    : "The most that it can be is unknown";
  return [
    `${subject} would take about ${bill(whole)}${time}.`,
    whole.guessed.length > 0 &&
      ` That rests on a guess at the size of ${whole.guessed.join(", ")}. ${bound}.`,
    ...whole.over.map((budget) => OVER[budget]),
  ];
}
