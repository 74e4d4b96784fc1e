// What a person can do to a run in each of its states.

import { h } from "./dom.js";
import { cost, count } from "./format.js";
import { guarded } from "./guard.js";

/** By the code that a run stops with: the budget that ran out, and what has been spent of it. */
const BUDGETS = {
  workflow_token_limit_exceeded: {
    field: "max_tokens",
    label: "New token budget",
    spent: (usage) => usage.total_tokens,
    step: 1,
    write: (tokens) => `${count(tokens)} tokens`,
  },
  workflow_cost_limit_exceeded: {
    field: "max_cost",
    label: "New budget in dollars",
    spent: (usage) => usage.cost ?? 0,
    step: "any",
    write: cost,
  },
};

export function budgetOf(run) {
  const budget = BUDGETS[run.error?.code];
  return (
    budget && { code: run.error.code, limit: run[budget.field], spent: budget.spent(run.usage) }
  );
}

export function buttons(state, hasBudgetBox, perform) {
  if (state === "running" || state === "waiting")
    return guarded("button", "Cancel", () => perform("cancel"));
  if (["completed", "trial", "terminated"].includes(state)) return null;
  const terminate = () =>
    confirm("End this run for good? It cannot be resumed.") && perform("terminate");
  const label = state === "partial" ? "Retry failed" : "Resume";
  return [
    state !== "partial" && guarded("button", "Terminate", terminate),
    !hasBudgetBox && guarded("button.primary", label, () => perform("resume")),
  ];
}

/** For the admin. Resuming with no more than was spent would only stop the run again. */
export function BudgetBox({ code, limit, spent }, perform) {
  const { field, label, step, write } = BUDGETS[code];
  const input = h("input", {
    type: "number",
    required: true,
    step,
    value: Number((2 * Math.max(limit, spent)).toPrecision(2)),
  });
  const resume = guarded("button.primary", "Resume", () => {
    const tooLow = input.valueAsNumber <= spent;
    input.setCustomValidity(tooLow ? `Give more than the ${write(spent)} already spent.` : "");
    return input.reportValidity() && perform("resume", { [field]: input.valueAsNumber });
  });
  input.addEventListener("keydown", (event) => event.key === "Enter" && resume.click());
  const hint = h("small", `This includes the ${write(spent)} already spent.`);
  return h("div.budget", h("div.fields", h("label", label, input), resume), hint);
}
