import { h } from "./dom.js";
import { count } from "./format.js";
import { markdown } from "./markdown.js";

const LONGEST = 100_000;

/** `draw(text)`, with the rest of a text that would stall the page behind a button. */
function bounded(text, draw) {
  if (text.length <= LONGEST) return draw(text);
  const onclick = () => whole.replaceWith(plain(text));
  const rest = h("button", { onclick }, `Show all ${count(text.length)} characters`);
  const whole = h("div", draw(text.slice(0, LONGEST)), rest);
  return whole;
}

export const plain = (text) => h("pre", { dir: "auto" }, text);
export const json = (value) => bounded(JSON.stringify(value, null, 2), plain);

/** A specialist's answer as prose, and anything else as what it is. */
export function result(value) {
  if (typeof value === "string") return bounded(value, plain);
  const envelope = typeof value?.agent === "string" && typeof value.text === "string";
  if (envelope && Object.keys(value).length === 2) return bounded(value.text, markdown);
  return json(envelope && "data" in value ? value.data : value);
}
