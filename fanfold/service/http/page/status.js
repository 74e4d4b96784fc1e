// The state, progress and usage of a run or a node, as every view shows them.

import { h } from "./dom.js";
import { cost, count, tokens } from "./format.js";
import { linkHere } from "./place.js";

export const done = (counts) => counts.completed + counts.skipped;

/** A run's state in one word. A run with anything missing is never called completed. */
export function stateOf(run) {
  if (run.waiting) return "waiting";
  if (run.runtime_status === "Failed" && isRefusal(run.error)) return "refused";
  if (run.trial && run.runtime_status === "Completed") return "trial";
  return run.partial ? "partial" : run.runtime_status.toLowerCase();
}

export function stateOfTask(task, run) {
  if (refusalsOf(run).some((each) => each.node_id === task.id)) return "refused";
  return task.partial ? "partial" : task.state;
}

export const isRefusal = (error) => error?.code === "workflow_approval_refused";
export const refusalsOf = (run) => run.not_approved.filter(isRefusal);
export const badge = (state) => h("span.badge", { "data-state": state }, state);

export function nodeLink(node, text = node) {
  // The open tab may change while the link is shown, so a click builds the address again.
  const onclick = (event) => (event.currentTarget.href = linkHere({ node }));
  return h("a", { href: linkHere({ node }), title: node, onclick }, text);
}

export function bar(counts) {
  const parts = ["completed", "skipped", "failed", "running"].map((state) => {
    const part = h("span", { "data-state": state });
    part.style.width = `${(100 * counts[state]) / (counts.total || 1)}%`;
    return part;
  });
  return h("span.bar", parts);
}

/** Pairs of a name and a value. A pair that is false is left out. */
export function facts(...pairs) {
  return h(
    "dl.facts",
    pairs.filter(Boolean).map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

export function usageFacts(usage) {
  if (!(usage?.total_tokens || usage?.reused_replies)) return [];
  const { reused_replies: reused, bought_replies: bought, unpriced_models: unpriced } = usage;
  const saved = [
    `${tokens(usage.saved_tokens)} tokens`,
    usage.saved_cost && cost(usage.saved_cost),
  ];
  const title =
    `${count(usage.input_tokens)} in (${count(usage.cached_tokens)} cached), ` +
    `${count(usage.output_tokens)} out (${count(usage.reasoning_tokens)} thinking)`;
  return [
    ["Tokens", h("span", { title }, tokens(usage.total_tokens))],
    [
      "Cost",
      usage.cost == null
        ? ["unknown ", h("small", `no price for ${unpriced.join(", ")}`)]
        : cost(usage.cost),
    ],
    reused > 0 && ["Reused", `${count(reused)} of ${count(reused + bought)} replies`],
    reused > 0 && ["Saved", saved.filter(Boolean).join(", ")],
    usage.tool_mistakes > 0 && ["Mistaken tool calls", count(usage.tool_mistakes)],
  ];
}

export function failureCallout({ code, message, remedy }, heading) {
  const lines = [heading, h("p", h("code", code)), h("p", message), h("strong", remedy)];
  return h("div.callout", { "data-state": "failed" }, lines);
}
