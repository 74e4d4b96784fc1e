// The tab in which a map's answers are checked: by marking a random sample, or against a column.

import { get, post, runUrl } from "./api.js";
import { columnsOf } from "./cells.js";
import { fill, h } from "./dom.js";
import { Marking } from "./marking.js";
import { AddressPicker, pickMap, TaskPicker } from "./picker.js";
import { place } from "./place.js";
import { accuracy, details } from "./score.js";
import { nameOf } from "./view.js";

const ROWS_FOR_COLUMNS = 20;

export function Check(id) {
  const tasks = TaskPicker("Answers of");
  const truths = AddressPicker("expect", "Checked against");
  const [summary, rest] = [h("div", { role: "status" }), h("div.score")];
  const body = h("div.body");
  const element = h("div.check", h("div.pickers", tasks.element, truths.element), body);
  const markings = {};
  let task;
  let loaded;

  function drawScore(score) {
    if (score.task !== task.id) return;
    fill(summary, accuracy(score));
    fill(rest, details(id, score, task.state === "running"));
  }

  function markingOf(name) {
    const save = async (index, verdict) =>
      drawScore(await post(runUrl(id, "marks"), { task: name, index, verdict }));
    return (markings[name] ??= Marking(id, name, save));
  }

  async function update(run) {
    task = pickMap(tasks, run);
    if (!task) return fill(body, h("p.hint", "This run has no map whose rows could be checked."));
    const { expect } = place();
    const marking = expect ? null : markingOf(task.id);
    // A score reads every row, so it follows a running map only while there is nothing to mark.
    const counts = marking?.isIdle() && task.counts;
    const version = JSON.stringify([task.id, task.state, task.ended, expect, counts]);
    if (version === loaded) return;
    loaded = version;
    try {
      const [score, { rows }] = await Promise.all([
        get(runUrl(id, "score"), { task: task.id, ...(expect && { expect }) }),
        get(runUrl(id, "table", task.id), { limit: ROWS_FOR_COLUMNS }),
        marking?.load(),
      ]);
      if (version !== loaded) return;
      truths.draw([["", "your marks"], ...pairsIn(rows)]);
      drawScore(score);
      fill(body, summary, marking?.element, rest);
    } catch (error) {
      if (version !== loaded) return;
      if (![400, 404].includes(error.status)) {
        loaded = null;
        throw error;
      }
      truths.draw([["", "your marks"]]);
      fill(body, h("p.problem", { role: "alert" }, error.message));
    }
  }
  return { element, update };
}

/** Each field of the answers with each column that might hold its right value. */
function pairsIn(rows) {
  const [fields, columns] = ["answer", "source"].map((part) => columnsOf(rows, [part]).map(nameOf));
  return fields.flatMap((field) =>
    columns.map((column) => [`${field}=${column}`, `the column ${column}, for ${field}`]),
  );
}
