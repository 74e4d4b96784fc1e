// A map's items beside their answers, or any array. The server pages, searches and filters it.

import { get, runUrl } from "./api.js";
import { fill, h, keyed, searchBox, whenChanged } from "./dom.js";
import { count } from "./format.js";
import { markdown } from "./markdown.js";
import { badge, nodeLink } from "./status.js";
import { isObject } from "./values.js";

const STATES = ["completed", "failed", "skipped", "pending"];
/** A row has two parts. A part that is not an object is one column, with the name given here. */
const PARTS = { source: "item", answer: "answer" };
const CELL_CHARACTERS = 400;

/**
 * `name` is a task, a node or `input`. `only` is a fixed filter, and `tools` are its buttons. With
 * `prose`, answers that are text are Markdown.
 */
export function Table(id, name, { size = 50, only = {}, tools = [], prose = false } = {}) {
  const search = searchBox("Search the rows", restart);
  const state = h(
    "select",
    { "aria-label": "State of the rows", hidden: true, onchange: () => restart(0) },
    h("option", { value: "" }, "All states"),
    STATES.map((each) => h("option", each)),
  );
  const [head, body, told] = [h("tr"), h("tbody"), h("small", { "aria-live": "polite" })];
  const previous = h(
    "button",
    { hidden: true, onclick: () => turn(pages.slice(0, -1)) },
    "Previous",
  );
  const next = h("button", { hidden: true, onclick: () => turn([...pages, following]) }, "Next");
  const scroller = h(
    "div.scroller",
    { tabindex: 0 },
    h("table", { "aria-label": name }, h("thead", head), body),
  );
  const pager = h("div.pager", told, previous, next);
  const element = h("div.table", h("div.tools", search, state, h("span", tools)), scroller, pager);
  /** The pages that led here, each as the index where it starts and the rows before it. */
  let pages = [{ start: 0, before: 0 }];
  let following;
  let [columns, rows] = [[], []];
  let loading;
  let loaded;
  let timer;

  const rowsOf = keyed(
    (row) => JSON.stringify([columns, row]),
    (row) => Row(name, columns, row, prose),
  );
  const drawHead = whenChanged((columns, ofMap) => {
    const heading = ([part, name]) => h(`th.${part}`, { scope: "col" }, name);
    fill(head, h("th", "#"), columns.map(heading), ofMap && h("th", "status"));
  });

  function restart(delay) {
    clearTimeout(timer);
    timer = setTimeout(turn, delay, pages.slice(0, 1));
  }

  function turn(to) {
    scroller.scrollTop = 0;
    search.scrollIntoView({ block: "nearest" });
    load(to).catch((error) => fill(told, error.message));
  }

  async function load(to) {
    const mine = (loading = Symbol());
    const given = Object.entries({ search: search.value.trim(), status: state.value, ...only });
    const filter = Object.fromEntries(given.filter(([, value]) => value));
    const filtered = Object.keys(filter).length > 0;
    let page = { rows: [], next: to.at(-1).start };
    try {
      // The server looks through only so many items at a time, so a page may take several replies.
      do {
        if (page.total) fill(told, `Searched ${count(page.next)} of ${count(page.total)}…`);
        const query = { ...filter, start: page.next, limit: size - page.rows.length };
        const more = await get(runUrl(id, "table", name), query);
        if (loading !== mine) return;
        page = { ...more, rows: [...page.rows, ...more.rows] };
      } while (filtered && page.next !== null && page.rows.length < size);
    } finally {
      if (loading === mine) loading = null;
    }
    pages = to;
    draw(page, filtered);
  }

  function draw(page, filtered) {
    const { before } = pages.at(-1);
    const upTo = before + page.rows.length;
    const total = filtered ? page.next === null && upTo : page.total;
    const ofMap = Boolean(page.rows[0]?.status);
    [columns, rows] = [columnsOf(page.rows), page.rows];
    following = { start: page.next, before: upTo };
    if (ofMap && !only.status) state.hidden = false;
    scroller.hidden = !rows.length;
    drawHead(columns, ofMap);
    fill(body, rowsOf(rows));
    const range = `${count(before + 1)} to ${count(upTo)}${total ? ` of ${count(total)}` : ""}`;
    fill(told, rows.length ? range : `No ${before ? "more " : ""}rows${filtered ? " match" : ""}.`);
    [previous.disabled, next.disabled] = [pages.length === 1, page.next === null];
    previous.hidden = next.hidden = previous.disabled && next.disabled;
  }

  /** Load the page again if the task has changed. A search is too slow to repeat for each item. */
  async function update(task) {
    const counts = !search.value && !state.value && task?.counts;
    const version = JSON.stringify([task?.state, task?.ended, counts]);
    if (loading || version === loaded) return;
    await load(pages);
    loaded = version;
  }
  return { element, update, text: () => tabSeparated(columns, rows) };
}

function fieldsOf(value, name) {
  if (isObject(value)) return value;
  return value == null ? {} : { [name]: value };
}

/** A column is `[part, name]`: the items' own come first, and then those of their answers. */
function columnsOf(rows) {
  return Object.entries(PARTS).flatMap(([part, lone]) => {
    const names = new Set(rows.flatMap((row) => Object.keys(fieldsOf(row[part], lone))));
    return [...names].map((name) => [part, name]);
  });
}

function valueAt(row, [part, name]) {
  const fields = fieldsOf(row[part], PARTS[part]);
  return Object.hasOwn(fields, name) ? fields[name] : null;
}

const cellText = (value) =>
  typeof value === "string" ? value : value == null ? "" : JSON.stringify(value);

function Row(name, columns, row, prose) {
  const { index, status, error, message } = row;
  // An item without an answer shows its status and error across the answer's columns.
  const filled = columns.filter(([part]) => part === "source" || status === "completed");
  const outcome = [badge(status), error && h("small", { title: error }, message)];
  return h(
    "tr",
    h("th", { scope: "row" }, status ? nodeLink(`${name}[${index}]`, `${index}`) : `${index}`),
    filled.map((column) =>
      Cell(
        column,
        valueAt(row, column),
        prose && column[0] === "answer" && typeof row.answer === "string",
      ),
    ),
    status && h("td.outcome", { colspan: columns.length - filled.length + 1 }, outcome),
  );
}

function Cell([part, name], value, prose) {
  const text = cellText(value);
  const draw = prose ? markdown : String;
  const content = h("div", { dir: "auto" }, draw(text.slice(0, CELL_CHARACTERS)));
  const onclick = () => fill(content, draw(text));
  if (text.length > CELL_CHARACTERS) content.append(h("button.more", { onclick }, "… More"));
  return h(
    `td.${part}${text.length > 30 ? ".long" : ""}`,
    { "data-column": name },
    text && content,
  );
}

/** The text is meant for a spreadsheet, so a cell that looks like a formula is escaped. */
function tabSeparated(columns, rows) {
  const field = (value) => {
    const text = typeof value === "string" ? value.replace(/^\s*[=+\-@]/, "'$&") : cellText(value);
    return /["\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  };
  const ending = rows[0]?.status ? ["status", "error"] : [];
  const line = (row) => [
    ...columns.map((column) => valueAt(row, column)),
    ...ending.map((name) => row[name]),
  ];
  const lines = [[...columns.map(([, name]) => name), ...ending], ...rows.map(line)];
  return lines.map((values) => values.map(field).join("\t")).join("\n");
}
