// Previous and Next, under rows that the server gives a page at a time.

import { fill, h } from "./dom.js";
import { count } from "./format.js";

const FIRST = { start: 0, before: 0 };

/** `onTurn` is to load the page at `start()`. */
export function Pager(onTurn) {
  const told = h("small", { "aria-live": "polite" });
  const button = (label, to) => h("button", { hidden: true, onclick: () => turn(to()) }, label);
  const previous = button("Previous", () => shown.slice(0, -1));
  const next = button("Next", () => [...shown, following]);
  /** The pages that lead to one, each as where it starts and the number of rows before it. */
  let wanted = [FIRST];
  let shown;
  let following;

  function turn(to) {
    wanted = to;
    onTurn();
  }

  /** `none` is what a page without rows says. */
  function draw({ rows, next: start }, total, none) {
    const { before } = (shown = wanted).at(-1);
    following = { start, before: before + rows.length };
    const range = `${count(before + 1)} to ${count(following.before)} of ${count(total)}`;
    fill(told, rows.length ? range : before ? "No more rows." : none);
    [previous.disabled, next.disabled] = [shown.length === 1, start === null];
    previous.hidden = next.hidden = previous.disabled && next.disabled;
  }

  return {
    element: h("div.pager", told, previous, next),
    draw,
    start: () => wanted.at(-1).start,
    reset: () => (wanted = [FIRST]),
    tell: (text) => fill(told, text),
  };
}
