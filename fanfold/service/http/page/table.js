// A map's items beside their answers, or any array. The server pages, filters and sorts it.

import { get, getText, runUrl } from "./api.js";
import { Cell, columnsOf, partOf, valueAt } from "./cells.js";
import { fill, h, keyed, whenChanged } from "./dom.js";
import { Filters } from "./filters.js";
import { count } from "./format.js";
import { withIdLinks } from "./mentions.js";
import { Pager } from "./pager.js";
import { linkHere } from "./place.js";
import { groupsOf, linkOfCell } from "./row-links.js";
import { badge, nodeLink } from "./status.js";
import { addressOf, nameOf, queryOf, viewInAddress, WHOLE_TABLE } from "./view.js";

/** A filter reads every row, so while a task runs, a table rests this many times its last load. */
const REST = 2;

/**
 * `name` is a task, a node or `input`. `tools` are its buttons. With `prose`, answers that are text
 * are Markdown. `only` is a fixed filter; a table without one keeps its view in the address.
 */
export function Table(id, name, { size = 50, only, tools = [], prose = false } = {}) {
  const filters = Filters(change, (column, more) =>
    get(runUrl(id, "table", name, "values"), query({ column }, [...view.where, ...more])),
  );
  const pager = Pager(turn);
  const [head, body] = [h("tr"), h("tbody")];
  const scroller = h(
    "div.scroller",
    { tabindex: 0 },
    h("table", { "aria-label": name }, h("thead", head), body),
  );
  const bar = h("div.tools", filters.controls, h("span", tools));
  const element = h("div.table", bar, filters.chips, scroller, pager.element);
  let view = WHOLE_TABLE;
  let columns = [];
  let ofMap = false;
  let rows = [];
  /** Set for a completed query or grouped reduce, whose cells may lead to other rows. */
  let isSummary = false;
  let groups = null;
  let loading;
  let loaded;
  let rested = 0;

  const rowsOf = keyed(
    (row) => JSON.stringify([columns, row, groups]),
    (row) => Row(name, columns, row, prose, (column) => linkOfCell(id, groups, row, column)),
  );

  const drawHead = whenChanged((columns, ofMap) =>
    fill(head, h("th", "#"), [...columns, ...(ofMap ? ["status"] : [])].map(heading)),
  );

  function heading(column) {
    const following = () => ({ [column]: `-${column}`, [`-${column}`]: "" })[view.sort] ?? column;
    const onclick = () => change({ sort: following() });
    return h(
      `th.${partOf(column)}`,
      { scope: "col", "data-sort": column },
      h("button", { title: "Sort", onclick }, nameOf(column)),
    );
  }

  function query(more, where = view.where) {
    const given = Object.entries({ ...queryOf({ ...view, where }), ...only, ...more });
    return new URLSearchParams(given.filter(([, value]) => value));
  }

  /** Each keystroke would otherwise be a step for Back. */
  function change(changes, isTyped) {
    adopt({ ...view, ...changes });
    if (!only) location[isTyped ? "replace" : "assign"](linkHere(addressOf(name, view)));
    turn();
  }

  function adopt(wanted) {
    view = wanted;
    pager.reset();
    drawFilters();
  }

  const drawFilters = () => filters.draw(view, columns, ofMap && !only?.status);

  function turn() {
    scroller.scrollTop = 0;
    bar.scrollIntoView({ block: "nearest" });
    load().catch((error) => pager.tell(error.message));
  }

  async function load() {
    const [mine, began] = [(loading = Symbol()), performance.now()];
    const asked = query({ start: pager.start(), limit: size });
    try {
      const page = await get(runUrl(id, "table", name), asked);
      rested = performance.now() + REST * (performance.now() - began);
      if (loading === mine) draw(page);
    } catch (error) {
      if (loading !== mine) return;
      loaded = null;
      if (error.status !== 400) throw error;
      // The rows of the last view would pass for those of this one.
      draw({ rows: [], next: null });
      pager.tell(error.message);
    }
  }

  function draw(page) {
    const { matched, total } = page;
    rows = page.rows;
    // An empty page keeps the last columns, so that another filter can be chosen.
    if (rows.length)
      [columns, ofMap] = [columnsOf(rows, ["source", "answer"]), Boolean(rows[0].status)];
    scroller.hidden = !rows.length;
    drawFilters();
    drawHead(columns, ofMap);
    for (const each of head.querySelectorAll("[data-sort]")) {
      const column = each.dataset.sort;
      each.ariaSort = { [column]: "ascending", [`-${column}`]: "descending" }[view.sort] ?? null;
    }
    drawRows();
    pager.draw(page, matched ?? 0, total ? `None of the ${count(total)} rows match.` : "No rows.");
  }

  function drawRows() {
    fill(body, rowsOf(rows));
    if (isSummary) withIdLinks(id, body);
  }

  async function loadGroups() {
    groups = await groupsOf(id, name);
    if (groups) drawRows();
  }

  /** Load the page again if the task or the address has changed. */
  async function update(task) {
    const wanted = only ? view : viewInAddress(name);
    const version = JSON.stringify([task?.state, task?.ended, task?.counts]);
    const isNew = JSON.stringify(wanted) !== JSON.stringify(view);
    if (!isNew && version === loaded) return;
    if (version !== loaded) groups = null;
    loaded = version;
    isSummary = task?.id === name && task.state === "completed" && isGrouping(task);
    if (isNew) adopt(wanted);
    else if (task?.state === "running")
      await new Promise((resolve) => setTimeout(resolve, rested - performance.now()));
    await load();
    // The rows are whole without their links, so nothing waits for those.
    if (isSummary && !groups) loadGroups().catch(() => {});
  }

  /** Every row of the view, and not only those of the page. */
  const exportUrl = (format) => `${runUrl(id, "export", name)}?${query({ format })}`;

  drawFilters();
  return { element, update, exportUrl, text: () => getText(exportUrl("tsv")) };
}

const isGrouping = (task) => task.type === "query" || task.grouped;

function Row(name, columns, row, prose, linkOf) {
  const { index, status, error, message } = row;
  // An item without an answer shows its status and error across the answer's columns.
  const filled = columns.filter((column) => partOf(column) === "source" || status === "completed");
  const outcome = [badge(status), error && h("small", { title: error }, message)];
  const isProse = (column) => prose && column === "answer.answer" && typeof row.answer === "string";
  return h(
    "tr",
    h("th", { scope: "row" }, status ? nodeLink(`${name}[${index}]`, `${index}`) : `${index}`),
    filled.map((column) =>
      Cell(column, valueAt(row, column), { prose: isProse(column), href: linkOf(column) }),
    ),
    status && h("td.outcome", { colspan: columns.length - filled.length + 1 }, outcome),
  );
}
