// Links from what a model wrote to the rows that it names. A model may be wrong, and a word may
// mean something else, so only what the run's own data bears out becomes a link.

import { get, post, runUrl } from "./api.js";
import { valueAt } from "./cells.js";
import { h } from "./dom.js";
import { groupsOf, linkOfCell } from "./row-links.js";
import { linkToRows } from "./view.js";

/** A word with what holds it together, as in `T-1042`, `src/app.py` or `review[7]`. */
const WORD = /[\p{L}\p{N}](?:[\p{L}\p{M}\p{N}_@#./:+-]*[\p{L}\p{M}\p{N}])?(?:\[\d+\])?/gu;
/** A whole number after a name, as in `billing: 143`, `billing (143)` or a table's next cell. */
const COUNT = /( ?[:(|–—] ?| - )(\d{1,3}(?:,\d{3})+|\d+)(?![\p{L}\p{N}]|[.,:/-]\d| ?%)/gu;
const MOST_WORDS = 2000;
const MOST_GROUPS = 200;

/** Link each id in the element to its row. Returns `element`. */
export const withIdLinks = (run, element) => withLinks(run, element, [idsIn]);

/** For a text about the whole run, in which a group that is named with its count is linked too. */
export const withRowLinks = (run, element) => withLinks(run, element, [idsIn, countsIn]);

/** Finding links reads every row, so it waits until the text is in view. */
function withLinks(run, element, finders) {
  const observer = new IntersectionObserver((changes) => {
    if (!changes.at(-1).isIntersecting) return;
    observer.disconnect();
    // The text is whole without its links, so a failure is not shown.
    for (const find of finders) addLinks(run, element, find).catch(() => {});
  });
  observer.observe(element);
  return element;
}

async function addLinks(run, element, find) {
  const asked = read(element).text;
  const links = await find(run, asked);
  const { text, pieces } = read(element);
  if (text !== asked) return;
  // A link splits its text node, and only what comes before it stays in place.
  for (const { start, length, href } of links.reverse()) {
    const { node, at } = pieces.findLast((piece) => piece.at <= start);
    if (start + length > at + node.length || node.parentElement.closest("a, button")) continue;
    const range = new Range();
    range.setStart(node, start - at);
    range.setEnd(node, start - at + length);
    range.surroundContents(h("a", { href }));
  }
}

/** The element's text, with `|` between a table's cells, and where each text node begins in it. */
function read(element) {
  const pieces = [];
  let text = "";
  (function visit(node) {
    if (node instanceof Text) {
      pieces.push({ node, at: text.length });
      text += node.data;
    } else if (node.matches("td, th")) text += "|";
    else if (!node.matches("a, strong, em, code, span")) text += "\n";
    node.childNodes.forEach(visit);
  })(element);
  return { text, pieces };
}

/** A plain word or number may mean something else, even if a row has it for an id. */
const canOnlyBeAnId = (word) => /\p{L}/u.test(word) && /[^\p{L}\p{M}]/u.test(word);

async function idsIn(run, text) {
  const found = [...text.matchAll(WORD)].filter(([word]) => canOnlyBeAnId(word));
  const words = [...new Set(found.map(([word]) => word))].slice(0, MOST_WORDS);
  if (!words.length) return [];
  const { mentions } = await post(runUrl(run, "mentions"), { words });
  return found.flatMap(({ 0: word, index: start }) => {
    if (!Object.hasOwn(mentions, word)) return [];
    const { table, where } = mentions[word];
    return { start, length: word.length, href: linkToRows(run, table, { where }) };
  });
}

/** A name and its number must both be those of one group that a query of the run counted. */
async function countsIn(run, text) {
  const found = [...text.matchAll(COUNT)];
  const counted = found.length ? await countedIn(run) : [];
  return found.flatMap(({ 1: separator, 2: number, index: end }) => {
    const [group, ...others] = counted.filter(
      ({ name, count }) => count === Number(number.replaceAll(",", "")) && endsAt(text, end, name),
    );
    if (!group || others.some(({ href }) => href !== group.href)) return [];
    const { name, href } = group;
    return [
      { start: end - name.length, length: name.length, href },
      { start: end + separator.length, length: number.length, href },
    ];
  });
}

/** A heading may begin with a capital. `non-billing` and `not billing` do not name billing. */
function endsAt(text, end, name) {
  const start = end - name.length;
  if (start < 1 || text.slice(start, end).toLowerCase() !== name.toLowerCase()) return false;
  const before = text.slice(Math.max(start - 5, 0), start);
  return /[\s|(]$/.test(before) && !/\bno[nt]? $/i.test(before);
}

/** Each count of a group that has one name, with the link to its rows. */
async function countedIn(run) {
  const { tasks } = await get(runUrl(run, "progress"));
  const queries = tasks.filter(({ type, state }) => type === "query" && state === "completed");
  return (await Promise.all(queries.map(({ id }) => countedBy(run, id)))).flat();
}

async function countedBy(run, task) {
  const groups = await groupsOf(run, task);
  const [key, ...more] = Object.keys(groups?.keys ?? {});
  if (!key || more.length) return [];
  const { rows } = await get(runUrl(run, "table", task), { limit: MOST_GROUPS });
  const counts = rows.flatMap((row) =>
    Object.keys(groups.counts).map((column) => ({
      name: valueAt(row, key),
      count: valueAt(row, column),
      href: linkOfCell(run, groups, row, column),
    })),
  );
  return counts.filter(({ name, href }) => href && name && typeof name === "string");
}
