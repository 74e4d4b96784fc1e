// The tab that compares a map's answers with those of another run.

import { base, get, runUrl } from "./api.js";
import { Cell, cellText, columnsOf, valueAt } from "./cells.js";
import { fill, h } from "./dom.js";
import { cost, count, date, percent, seconds } from "./format.js";
import { Pager } from "./pager.js";
import { AddressPicker, pickMap, TaskPicker } from "./picker.js";
import { place } from "./place.js";
import { facts, nodeLink } from "./status.js";
import { longText } from "./values.js";
import { nameOf } from "./view.js";

const RUNS = 100;
const ROWS = 50;

export function Compare(id) {
  const tasks = TaskPicker("Answers of");
  const others = AddressPicker("before", "Compared with");
  const fields = AddressPicker("field", "On");
  const pager = Pager(() => load().catch((error) => pager.tell(error.message)));
  const body = h("div.body");
  const pickers = h("div.pickers", tasks.element, others.element, fields.element);
  const element = h("div.compare", pickers, body);
  let runs;
  let run;
  let task;
  let changedFields = [];
  let loading;
  let loaded;

  async function update(latest) {
    [run, task] = [latest, pickMap(tasks, latest)];
    runs ??= (await get(`${base}/runs`, { limit: RUNS })).runs;
    others.draw([
      ["", "Choose a run"],
      ...runs.filter((each) => each.workflow_id !== id).map(option),
    ]);
    const { before, field, expect } = place();
    const version = JSON.stringify([task?.id, task?.state, task?.ended, before, field, expect]);
    if (version === loaded) return;
    loaded = version;
    pager.reset();
    await load();
  }

  async function load() {
    const mine = (loading = Symbol());
    const { before, field, expect } = place();
    drawFields();
    if (!task) return fill(body, h("p.hint", "This run has no map whose rows could be compared."));
    if (!before) return fill(body, h("p.hint", "Choose a run, to see what has changed since."));
    const query = { task: task.id, start: pager.start(), limit: ROWS };
    try {
      const asked = { ...query, ...(field && { field }), ...(expect && { expect }) };
      const diff = await get(runUrl(id, "diff", before), asked);
      if (loading === mine) draw(diff, field);
    } catch (error) {
      if (loading !== mine) return;
      fill(body, h("p.problem", { role: "alert" }, error.message));
      if ([400, 404].includes(error.status)) return;
      loaded = null;
      throw error;
    }
  }

  function drawFields() {
    fields.draw([["", "the whole answer"], ...changedFields.map((name) => [name, name])]);
    fields.element.hidden = changedFields.length < 2 && !place().field;
  }

  function draw(diff, field) {
    if (!field) changedFields = Object.keys(diff.fields);
    drawFields();
    pager.draw(diff, diff.changed + diff.added + diff.removed, "No row differs.");
    // A trial's index counts the whole input's rows, so it names no node.
    const rows = diff.rows.length > 0 && changes(diff.rows, run.trial ? null : diff.task);
    fill(body, summary(diff), h("div.table", rows, pager.element));
  }
  return { element, update };
}

function option({ workflow_id: id, title, input_file: file, created_time: created }) {
  return [id, [date(seconds(created)), title, file, id.slice(0, 8)].filter(Boolean).join(" · ")];
}

function summary(diff) {
  const { before, after, uncompared, repeated_keys: repeated, truth, differences } = diff;
  const both = (figure) => `${figure(before)} → ${figure(after)}`;
  const costOf = ({ usage }) => (usage.cost == null ? "unknown" : cost(usage.cost));
  const notes = [
    uncompared > 0 &&
      `Not compared, as one run has not finished or tried them: ${count(uncompared)}.`,
    repeated > 0 && `${count(repeated)} rows repeat a key, and are paired in their order.`,
    differences?.length === 0 && "The task and its specialist are the same.",
    !differences && "One of the runs is too old to have recorded its specialist.",
  ];
  return [
    facts(
      ["Changed", count(diff.changed)],
      ["Added", count(diff.added)],
      ["Removed", count(diff.removed)],
      ["The same", count(diff.same)],
      before.failed + after.failed > 0 && ["Failed", both(({ failed }) => count(failed))],
      before.usage.total_tokens + after.usage.total_tokens > 0 && ["Cost", both(costOf)],
    ),
    truth && h("p", gain(truth)),
    notes.map((note) => note && h("p.hint", note)),
    differences?.map(difference),
  ];
}

function gain({ checked, right_before: before, right_after: after, better, worse, significant }) {
  return (
    `Right on ${count(checked)} checked rows: ${percent(before / checked)} → ` +
    `${percent(after / checked)}. ${count(better)} got better and ${count(worse)} worse, ` +
    `which is ${significant ? "more than" : "within"} chance.`
  );
}

/** Only the admin is given the values. */
function difference({ name, before, after }) {
  const title = ["Differs: ", h("code", name)];
  if (before === null && after === null) return h("p", title);
  const side = (label, value) => [h("h3.label", label), longText(cellText(value))];
  return h("details", h("summary", title), side("Before", before), side("Now", after));
}

function changes(rows, task) {
  const sources = columnsOf(rows, ["source"]);
  const names = [...new Set(columnsOf(rows, ["before", "after"]).map(nameOf))];
  const headings = ["#", ...names, ...sources.map(nameOf), "change"];
  const line = (row) => {
    const isHere = task && row.change !== "removed";
    return h(
      "tr",
      h(
        "th",
        { scope: "row" },
        isHere ? nodeLink(`${task}[${row.index}]`, `${row.index}`) : `${row.index}`,
      ),
      names.map((name) => bothAnswers(row, name)),
      sources.map((column) => Cell(column, valueAt(row, column))),
      h("td.outcome", h("span.badge", { "data-state": row.change }, row.change)),
    );
  };
  const head = h(
    "tr",
    headings.map((each) => h("th", { scope: "col" }, each)),
  );
  const table = h(
    "table",
    { "aria-label": "Changes" },
    h("thead", head),
    h("tbody", rows.map(line)),
  );
  return h("div.scroller", { tabindex: 0 }, table);
}

function bothAnswers(row, name) {
  const [before, after] = ["before", "after"].map((side) => {
    const status = row[`${side}_status`];
    if (status === null) return null;
    return status === "completed"
      ? cellText(valueAt(row, `${side}.${name}`)) || "(blank)"
      : `(${status})`;
  });
  const content = before === after ? after : [before && h("del", before), after && h("ins", after)];
  const isLong = `${before}${after}`.length > 30;
  return h(
    `td.answer${isLong ? ".long" : ""}`,
    { "data-column": name },
    h("div", { dir: "auto" }, content),
  );
}
