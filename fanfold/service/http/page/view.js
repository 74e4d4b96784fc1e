// A view says which of a table's rows are shown, and in what order. It has an address.
//
// It is `{search, status, where, sort}`, as the server takes it. `where` has the conditions, each
// as `[column, operator, value]`, and a column is such as `source.id` or `answer.team`.

import { parse } from "./api.js";
import { link, place } from "./place.js";

export const WHOLE_TABLE = { search: "", status: "", where: [], sort: "" };

/** A column's name without its part. */
export const nameOf = (column) => column.slice(column.indexOf(".") + 1);

export function queryOf({ where, ...rest }) {
  return { ...rest, where: where.length ? JSON.stringify(where) : "" };
}

/** The address names the table, so that its view does not pass to the next one that is opened. */
export function addressOf(table, view) {
  const query = queryOf({ ...WHOLE_TABLE, ...view });
  return { table: Object.values(query).some(Boolean) && table, ...query };
}

export function viewInAddress(name) {
  const { table, search = "", status = "", where = "[]", sort = "" } = place();
  return table === name ? { search, status, where: conditionsIn(where), sort } : WHOLE_TABLE;
}

/** An address may have been cut short. It then stays a condition, which the server refuses. */
function conditionsIn(text) {
  try {
    return parse(text).map(([column, operator, value]) => [`${column}`, `${operator}`, value]);
  } catch {
    return [["The address", "is broken at", text]];
  }
}

export function linkToRows(run, table, view) {
  const tab = table === "input" ? { tab: "input" } : { tab: "results", task: table };
  return link({ run, ...tab, ...addressOf(table, view) });
}
