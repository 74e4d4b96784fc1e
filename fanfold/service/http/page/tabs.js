// The tabs of a run that show its data: Results, Input and Plan.

import { get, runUrl } from "./api.js";
import { fill, h } from "./dom.js";
import { mapsOf, TaskPicker } from "./picker.js";
import { TableResult, valueResult } from "./results.js";
import { isRows, json } from "./values.js";

/** One task's result, across the whole run view. */
export function Results(id) {
  const picker = TaskPicker("Result of");
  const body = h("div.body");
  const element = h("div.results", picker.element, body);
  const tables = {};
  let wanted;
  let shown;

  async function update(run) {
    const task = picker.pick(run.tasks, mapsOf(run).at(-1));
    const version = JSON.stringify([task.id, task.state, task.ended]);
    if (task.items != null) {
      wanted = version;
      fill(body, (tables[task.id] ??= TableResult(id, task.id, task)).element);
      return tables[task.id].update(task);
    }
    if (version === wanted) return shown?.update?.(task);
    [wanted, shown] = [version, null];
    try {
      const made = await single(task);
      if (version === wanted) fill(body, (shown = made).element);
    } catch (error) {
      wanted = null;
      throw error;
    }
  }

  async function single(task) {
    const { id: name, state } = task;
    if (state !== "completed")
      return { element: h("p.hint", `${name} is ${state}, and has no result.`) };
    const { result: value } = await get(runUrl(id, "results", name));
    if (!isRows(value, task)) return { element: valueResult(id, name, task, value) };
    const table = TableResult(id, name, task);
    await table.update(task);
    return table;
  }
  return { element, update };
}

export function Input(id) {
  const element = h("div.results");
  const table = TableResult(id, "input");
  async function update() {
    if (element.firstChild && !element.contains(table.element)) return;
    try {
      await table.update();
      fill(element, table.element);
    } catch (error) {
      // Only an array has a table.
      if (error.status !== 404) throw error;
      const value = await get(runUrl(id, "input"));
      fill(
        element,
        value === null
          ? h("p.hint", "This run has no input.")
          : valueResult(id, "input", null, value),
      );
    }
  }
  return { element, update };
}

export function Plan(id) {
  const element = h("div.plan");
  async function update() {
    if (!element.firstChild) fill(element, json(await get(runUrl(id, "plan"))));
  }
  return { element, update };
}
