import { h } from "./dom.js";
import { count } from "./format.js";
import { markdown } from "./markdown.js";

const LONGEST = 100_000;
const LIKE_JSON = /^(|true|false|\(blank\)|-?[\d.]+|["[{].*)$/s;

/** A very long text would stall the page, so only its start is drawn until the user asks. */
function bounded(text, draw) {
  if (text.length <= LONGEST) return draw(text);
  const onclick = () => whole.replaceWith(plain(text));
  const rest = h("button", { onclick }, `Show all ${count(text.length)} characters`);
  const whole = h("div", draw(text.slice(0, LONGEST)), rest);
  return whole;
}

export const plain = (text) => h("pre", { dir: "auto" }, text);
export const longText = (text) => bounded(text, plain);
export const json = (value) => longText(JSON.stringify(value, null, 2));

const isEnveloped = (task) => ["sub_agent", "earlier_answers"].includes(task?.type);

/** A specialist's data or text. Any other task's result is its answer, whatever fields it has. */
export function answerOf(value, task) {
  if (!isEnveloped(task) || !value) return value;
  return "data" in value ? value.data : value.text;
}

export const isObject = (value) =>
  value != null && Object.getPrototypeOf(value) === Object.prototype;

/** A value in a few words. Text has quotes only where it could pass for another value. */
export function valueText(value) {
  if (value == null) return "(blank)";
  const isPlain = typeof value === "string" && value === value.trim() && !LIKE_JSON.test(value);
  return isPlain ? value : JSON.stringify(value);
}

export function isRows(value, task) {
  const rows = answerOf(value, task);
  return Array.isArray(rows) && rows.length > 0 && rows.every(isObject);
}

export function textOf(value, task) {
  const answer = answerOf(value, task);
  return typeof answer === "string" ? answer : JSON.stringify(answer, null, 2);
}

/** A specialist's text as prose, and anything else as it is. `task` is the one that gave it. */
export function result(value, task) {
  const prose = isEnveloped(task) && typeof answerOf(value, task) === "string";
  return bounded(textOf(value, task), prose ? markdown : plain);
}
