import { h } from "./dom.js";
import { linkHere } from "./place.js";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const count = (number) => number.toLocaleString("en");
export const tokens = (number) => compact.format(number);
export const cost = (amount) =>
  `$${amount.toFixed(amount >= 1 || !amount ? 2 : amount >= 1e-4 ? 4 : 6)}`;
export const seconds = (iso) => Date.parse(iso) / 1000;
export const now = () => Date.now() / 1000;
export const clock = (time) => new Date(time * 1000).toLocaleTimeString([], { hour12: false });
export const date = (time) =>
  new Date(time * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const taskOf = (node) => node.split(/[.[]/)[0];
export const done = (counts) => counts.completed + counts.skipped;

export function duration(span) {
  if (span < 0.9995) return `${Math.max(0, Math.round(span * 1000))} ms`;
  if (span < 60) return `${span.toFixed(1)} s`;
  if (span < 3600) return `${Math.floor(span / 60)} min ${Math.floor(span % 60)} s`;
  return `${Math.floor(span / 3600)} h ${Math.floor((span % 3600) / 60)} min`;
}

export function ago(time) {
  const minutes = Math.floor((now() - time) / 60);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return new Date(time * 1000).toLocaleDateString([], { month: "short", day: "numeric" });
}

/** A run's state in one word. A run with anything missing is never called completed. */
export function stateOf(run) {
  if (run.waiting) return "waiting";
  if (run.runtime_status === "Failed" && isRefusal(run.error)) return "refused";
  if (run.trial && run.runtime_status === "Completed") return "trial";
  return run.partial ? "partial" : run.runtime_status.toLowerCase();
}

/** The same for one of its tasks. */
export function stateOfTask(task, run) {
  if (isRefusal(run.error) && run.error.node_id === task.id) return "refused";
  return task.partial ? "partial" : task.state;
}

export const isRefusal = (error) => error?.code === "workflow_approval_refused";
export const badge = (state) => h("span.badge", { "data-state": state }, state);

export function nodeLink(node, text = node) {
  // The link may outlive the view that it was made in, so its address is made again when it is used.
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
