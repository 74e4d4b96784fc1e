// What a person can do to a run in each of its states.

import { h } from "./dom.js";
import { cost, count } from "./format.js";
import { guarded } from "./guard.js";
import { stateOf } from "./status.js";

const ACTIVE = ["running", "waiting"];
const FINAL = ["completed", "trial", "terminated"];

/** Each budget, under the error code of a run that has used it up. */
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

/** The server cannot resume a run whose specialists exist only in a Python program. */
export const needsItsProgram = (run) =>
  run.owner_kind === "program" &&
  ![...ACTIVE, ...FINAL].includes(stateOf(run)) &&
  run.tasks.some((task) => task.type === "sub_agent");

export function buttons(state, withResume, perform) {
  if (ACTIVE.includes(state)) return guarded("button", "Cancel", () => perform("cancel"));
  if (FINAL.includes(state)) return null;
  const terminate = () =>
    confirm("End this run for good? It cannot be resumed.") && perform("terminate");
  const label = state === "partial" ? "Retry failed" : "Resume";
  return [
    state !== "partial" && guarded("button", "Terminate", terminate),
    withResume && guarded("button.primary", label, () => perform("resume")),
  ];
}

/** The admin's box for a new budget. It must exceed what was spent, or the run would stop again. */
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
