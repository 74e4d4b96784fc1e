// A table's columns, and the cells of its rows.

import { fill, h } from "./dom.js";
import { markdown } from "./markdown.js";
import { isObject } from "./values.js";
import { nameOf } from "./view.js";

/** A part of a row that is not an object is one column, with this name. Any other is `answer`. */
const LONE_SOURCE = "item";
const CELL_CHARACTERS = 400;

export const partOf = (column) => column.split(".", 1)[0];

export function fieldsOf(row, part) {
  const value = row[part];
  if (isObject(value)) return value;
  return value == null ? {} : { [part === "source" ? LONE_SOURCE : "answer"]: value };
}

/** The columns of each of the rows' `parts` in turn. */
export function columnsOf(rows, parts) {
  return parts.flatMap((part) => {
    const names = new Set(rows.flatMap((row) => Object.keys(fieldsOf(row, part))));
    return [...names].map((name) => `${part}.${name}`);
  });
}

export function valueAt(row, column) {
  const fields = fieldsOf(row, partOf(column));
  return Object.hasOwn(fields, nameOf(column)) ? fields[nameOf(column)] : null;
}

export const cellText = (value) =>
  typeof value === "string" ? value : value == null ? "" : JSON.stringify(value);

/** With `prose`, the text is Markdown. With `href`, it is a link. */
export function Cell(column, value, { prose, href } = {}) {
  const text = cellText(value);
  const draw = prose ? markdown : href ? (text) => h("a", { href }, text) : String;
  const content = h("div", { dir: "auto" }, draw(text.slice(0, CELL_CHARACTERS)));
  const onclick = () => fill(content, draw(text));
  if (text.length > CELL_CHARACTERS) content.append(h("button.more", { onclick }, "… More"));
  return h(
    `td.${partOf(column)}${text.length > 30 ? ".long" : ""}`,
    { "data-column": nameOf(column) },
    text && content,
  );
}
