// The controls that change a table's view.

import { fill, h, icon, searchBox, whenChanged } from "./dom.js";
import { count } from "./format.js";
import { valueText } from "./values.js";
import { nameOf } from "./view.js";

const STATES = ["completed", "failed", "skipped", "pending"];
const OPERATORS = ["is", "is not", "contains", "at least", "at most"];

/**
 * `change` is given what is to change in the view, and whether that was typed. `valuesOf` is given
 * a column and further conditions, and returns the column's commonest values.
 */
export function Filters(change, valuesOf) {
  const search = searchBox("Search the rows", (delay) => {
    clearTimeout(timer);
    timer = setTimeout(() => change({ search: search.value.trim() }, true), delay);
  });
  const state = h(
    "select",
    { "aria-label": "State of the rows", onchange: () => change({ status: state.value }) },
    h("option", { value: "" }, "All states"),
    STATES.map((each) => h("option", each)),
  );
  const add = (condition) => change({ where: [...view.where, condition] });
  const menu = ColumnMenu(add, (sort) => change({ sort }), valuesOf);
  const chips = h("div.conditions");
  let view;
  let timer;

  const chip = (words, removed) =>
    h(
      "button",
      { "aria-label": `Remove: ${words}`, title: words, onclick: () => change(removed) },
      h("span", words),
      icon("close"),
    );

  const drawChips = whenChanged((where, sort) =>
    fill(
      chips,
      where.map(([column, operator, value], i) =>
        chip(`${nameOf(column)} ${operator} ${valueText(value)}`, { where: where.toSpliced(i, 1) }),
      ),
      sort && chip(sortWords(sort), { sort: "" }),
    ),
  );

  function draw(shown, columns, hasStates) {
    // What is being typed stays, unless the search has changed in some other way.
    if (shown.search !== view?.search && shown.search !== search.value.trim())
      search.value = shown.search;
    view = shown;
    state.value = view.status;
    state.hidden = !(hasStates || view.status);
    menu.draw(columns);
    drawChips(view.where, view.sort);
  }
  return { controls: [search, state, menu.element], chips, draw };
}

function sortWords(sort) {
  const direction = sort.startsWith("-") ? "descending" : "ascending";
  return `by ${nameOf(sort.replace(/^-/, ""))}, ${direction}`;
}

function ColumnMenu(add, sort, valuesOf) {
  const column = h("select", { "aria-label": "Column", onchange: list });
  const operator = h(
    "select",
    { "aria-label": "Operator", onchange: list },
    OPERATORS.map((each) => h("option", each)),
  );
  const text = searchBox("Value", (delay) => {
    clearTimeout(timer);
    timer = setTimeout(list, isPicked() ? delay : 0);
  });
  const choices = h("div.choices");
  const sortButton = (label, sign) =>
    h("button", { type: "button", onclick: () => finish(sort, sign + column.value) }, label);
  const form = h(
    "form",
    { onsubmit },
    h("div.line", column, operator),
    text,
    choices,
    h("div.line", sortButton("Sort ascending", ""), sortButton("Sort descending", "-")),
  );
  const element = h("details.menu.by-column", { ontoggle: list }, h("summary", "Filter"), form);
  let loading;
  let timer;

  /** Typing cannot tell 7 from "7", so an exact value is picked from those that the column has. */
  const isPicked = () => operator.value.startsWith("is");

  function finish(act, given) {
    [element.open, text.value] = [false, ""];
    act(given);
  }

  const apply = (value) => finish(add, [column.value, operator.value, value]);

  function onsubmit(event) {
    event.preventDefault();
    if (isPicked()) choices.querySelector("button")?.focus();
    else if (text.value) apply(text.value);
  }

  const choice = ({ value, count: rows }) =>
    h(
      "button.quiet",
      { type: "button", onclick: () => apply(value) },
      h("span", valueText(value)),
      " ",
      h("small", count(rows)),
    );

  async function list() {
    const mine = (loading = Symbol());
    if (!element.open) return;
    text.placeholder = isPicked() ? "Find a value" : "Value";
    if (!isPicked()) return fill(choices, h("button.primary", "Apply"));
    fill(choices, h("small", "Counting…"));
    const narrowed = text.value ? [[column.value, "contains", text.value]] : [];
    const listed = await valuesOf(column.value, narrowed).then(
      ({ values, others }) => [
        values.map(choice),
        others > 0 && h("small", `Rows with other values: ${count(others)}`),
        !values.length && !others && h("small", "No row has that."),
      ],
      (error) => h("p.problem", error.message),
    );
    if (loading === mine) fill(choices, listed);
  }

  const draw = whenChanged((columns) => {
    const chosen = column.value;
    const group = (part, label) => {
      const own = columns.filter((each) => each.startsWith(part));
      const options = own.map((value) => h("option", { value }, nameOf(value)));
      return own.length > 0 && h("optgroup", { label }, options);
    };
    fill(column, group("answer.", "Answer"), group("source.", "Item"));
    if (columns.includes(chosen)) column.value = chosen;
    element.hidden = !columns.length;
  });
  return { element, draw };
}
