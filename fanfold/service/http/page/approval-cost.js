// What approving will cost, as far as the run's results so far can tell.

import { get, runUrl } from "./api.js";
import { fill, h } from "./dom.js";
import { cost, count } from "./format.js";

/** The line stays empty where nothing can be said, as in a trial. */
export function approvalCost(run, request) {
  const line = h("p.cost");
  get(runUrl(run, "requests", request.request_id, "cost")).then(
    (found) => fill(line, sentences(found)),
    (error) => error.status !== 404 && fill(line, "What approving will cost is not known."),
  );
  return line;
}

function calls({ least, most }, noun) {
  if (most === 0) return null;
  if (most === null) return least ? `${count(least)} or more ${noun}s` : `some ${noun}s`;
  return `${least === most ? "" : "up to "}${count(most)} ${noun}${most === 1 ? "" : "s"}`;
}

function sentences({ specialist_calls: asks, tool_calls: acts, unpriced, ...price }) {
  const made = [calls(asks, "model call"), calls(acts, "tool call")].filter(Boolean).join(" and ");
  const assumed = `at list prices, if an answer takes ${count(price.answer_tokens)} tokens`;
  return [
    made && `Approving makes ${made}. `,
    asks.most === 0 && "It costs nothing at any model.",
    price.cost > 0 && [h("strong", `That is about ${cost(price.cost)}`), ` ${assumed}. `],
    unpriced.length > 0 && `The cost of ${unpriced.join(", ")} is not known yet.`,
  ];
}
