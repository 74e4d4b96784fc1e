// Links from a grouped result's cells to their rows. The server says where a link is exact.

import { get, runUrl } from "./api.js";
import { valueAt } from "./cells.js";
import { linkToRows } from "./view.js";

/** The filters that give the rows behind a task's groups. Null if none are known to. */
export const groupsOf = async (run, task) =>
  (await get(runUrl(run, "table", task, "groups"))).groups;

/** Where a cell of a grouped result leads, if anywhere. */
export function linkOfCell(run, groups, row, column) {
  if (!groups || (row.status ?? "completed") !== "completed") return null;
  const { table, status, where, keys, counts } = groups;
  const isCount = column in counts && valueAt(row, column) !== 0;
  if (!isCount && !(column in keys)) return null;
  const group = Object.entries(keys).map(([own, theirs]) => [theirs, "is", valueAt(row, own)]);
  return linkToRows(run, table, { status, where: [...where, ...group, ...(counts[column] ?? [])] });
}
