import { h } from "./dom.js";
import { count } from "./format.js";
import { markdown } from "./markdown.js";

const LONGEST = 100_000;

/** A very long text would stall the page, so only its start is drawn until the user asks. */
function bounded(text, draw) {
  if (text.length <= LONGEST) return draw(text);
  const onclick = () => whole.replaceWith(plain(text));
  const rest = h("button", { onclick }, `Show all ${count(text.length)} characters`);
  const whole = h("div", draw(text.slice(0, LONGEST)), rest);
  return whole;
}

export const plain = (text) => h("pre", { dir: "auto" }, text);
export const json = (value) => bounded(JSON.stringify(value, null, 2), plain);

/** A specialist's data or text, and any other value as it is. */
export function answerOf(value) {
  if (typeof value?.agent !== "string" || typeof value.text !== "string") return value;
  return "data" in value ? value.data : Object.keys(value).length === 2 ? value.text : value;
}

export const isObject = (value) =>
  value != null && Object.getPrototypeOf(value) === Object.prototype;

export function isRows(value, task) {
  const rows = task.type === "sub_agent" ? answerOf(value) : value;
  return Array.isArray(rows) && rows.length > 0 && rows.every(isObject);
}

export function textOf(value) {
  const answer = answerOf(value);
  return typeof answer === "string" ? answer : JSON.stringify(answer, null, 2);
}

/** A specialist's text as prose, and anything else as what it is. */
export function result(value) {
  const prose = typeof value !== "string" && typeof answerOf(value) === "string";
  return bounded(textOf(value), prose ? markdown : plain);
}
