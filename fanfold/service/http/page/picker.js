// Which of a run's tasks a tab is about. The choice lives in the address.

import { fill, h, whenChanged } from "./dom.js";
import { linkHere, place } from "./place.js";

export function TaskPicker(label) {
  // What names a field of one task would be refused for the next.
  const onchange = () =>
    (location.hash = linkHere({ task: select.value, node: null, expect: null, field: null }));
  const select = h("select", { "aria-label": "Task", onchange });
  const draw = whenChanged((names) =>
    fill(
      select,
      names.map((name) => h("option", name)),
    ),
  );

  /** The one of the `tasks` that the address names, or else the `usual` one. */
  function pick(tasks, usual = tasks.at(-1)) {
    const task = tasks.find((each) => each.id === place().task) ?? usual;
    draw(tasks.map((each) => each.id));
    select.value = task?.id;
    return task;
  }
  return { element: h("label.picker", label, select), pick };
}

export const mapsOf = (run) => run.tasks.filter((task) => task.items != null);

/** The map whose answers are judged. A later map of tool calls mostly delivers those. */
export function pickMap(picker, run) {
  const maps = mapsOf(run);
  const asking = maps.findLast((task) => task.type === "sub_agent" && !task.grouped);
  picker.element.hidden = maps.length < 2;
  return picker.pick(maps, asking);
}

/** A choice that lives in the address under `name`. Its options are pairs of a value and a text. */
export function AddressPicker(name, label) {
  const onchange = () => (location.hash = linkHere({ [name]: select.value }));
  const select = h("select", { "aria-label": label, onchange });
  const drawOptions = whenChanged((options) =>
    fill(
      select,
      options.map(([value, text]) => h("option", { value }, text)),
    ),
  );

  function draw(options) {
    const chosen = place()[name] ?? "";
    const isListed = options.some(([value]) => value === chosen);
    drawOptions(isListed ? options : [...options, [chosen, chosen]]);
    select.value = chosen;
  }
  return { element: h("label.picker", label, select), draw };
}
