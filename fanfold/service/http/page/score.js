// A score: how often the answers are right, the counts of their labels, and the mistakes.

import { h } from "./dom.js";
import { count, percent } from "./format.js";
import { valueText } from "./values.js";
import { linkToRows } from "./view.js";

export function accuracy(score) {
  const { checked, right, rows } = score;
  if (!checked) return h("p.accuracy", h("strong", `None of the ${count(rows)} rows is checked`));
  return [
    h(
      "p.accuracy",
      h("strong", `${percent(score.accuracy)} right`),
      ` 95% interval ${interval(score)}`,
      ` · ${count(checked)} of ${count(rows)} rows checked, ${count(right)} right`,
    ),
    intervalBar(score),
    caveats(score).map((text) => text && h("p.hint", text)),
  ];
}

const interval = ({ low, high }) => `${percent(low)} to ${percent(high)}`;

function intervalBar({ accuracy, low, high }) {
  const [range, point] = [h("span"), h("i")];
  range.style.left = `${100 * low}%`;
  range.style.width = `${100 * (high - low)}%`;
  point.style.left = `${100 * accuracy}%`;
  return h("div.interval", { "aria-hidden": true }, range, point);
}

function caveats({ failed, unanswered, random, random_part: part, trial }) {
  return [
    failed > 0 && `Checked rows that failed, and so count as wrong: ${count(failed)}.`,
    unanswered > 0 && `Left out as skipped or unfinished: ${count(unanswered)}.`,
    random === null && "This holds for other rows only if the checked ones were picked at random.",
    random === false && "The checked rows are not a random sample, so others may differ.",
    part &&
      `The ${count(part.checked)} that came up at random: ${percent(part.accuracy)} (${interval(part)}).`,
    trial && "This was a trial, so its counts are only those of its sample.",
  ];
}

/** A count leads to its rows, unless the map `isRunning` and would have more by then. */
export function details(run, score, isRunning) {
  const { task, counts, confusions } = score;
  const hasSeveral = new Set([...counts, ...confusions].map(({ field }) => field)).size > 1;
  const label = (field, value) => `${hasSeveral ? `${field}: ` : ""}${valueText(value)}`;
  const rowsLink = (view, text) => h("a", { href: linkToRows(run, task, view) }, text);

  function countRow(each) {
    const view = { status: "completed", where: [[`answer.${each.field}`, "is", each.label]] };
    const answered = count(each.answered);
    return h(
      "tr",
      h("td", label(each.field, each.label)),
      h("td", each.answered && !isRunning ? rowsLink(view, answered) : answered),
      h("td", trueCount(each)),
    );
  }

  function mistakeRow({ field, expected, answered, failed, count: times, examples }) {
    // A trial's index counts the whole input's rows, and its table has only some.
    const example = ({ index }) =>
      score.trial ? `${index} ` : [rowsLink({ where: [["index", "is", index]] }, `${index}`), " "];
    return h(
      "tr",
      h("td", label(field, expected)),
      h("td", failed ? "(failed)" : valueText(answered)),
      h("td", count(times)),
      h("td", examples.map(example)),
    );
  }

  return [
    counts.length > 0 &&
      section("Counts", ["label", "answered", "truly"], counts.map(countRow), basis(score)),
    confusions.length > 0 &&
      section("Mistakes", ["right", "answered", "times", "such as"], confusions.map(mistakeRow)),
  ];
}

function trueCount({ estimate, low, high }) {
  if (estimate === null) return "unknown";
  return low === high ? count(low) : `about ${count(estimate)} (${count(low)} to ${count(high)})`;
}

function basis({ sample, checked }) {
  if (!sample)
    return "True counts need a random sample, with the right value of each wrong answer.";
  return sample < checked && `They rest on the ${count(sample)} rows that came up at random.`;
}

function section(title, headings, rows, note) {
  const head = h(
    "tr",
    headings.map((text) => h("th", { scope: "col" }, text)),
  );
  const table = h("table", { "aria-label": title }, h("thead", head), h("tbody", rows));
  return h("section", h("h3.label", title), h("div.scroller", table), note && h("p.hint", note));
}
