// Keeps a click from landing on a button that it was not meant for.
//
// A person decides to click a moment before the click lands, and a double click lands twice. So
// whenever a guarded button appears, moves or goes, all of them are disabled for that moment.

import { h } from "./dom.js";

const REST = 700;
const buttons = document.getElementsByClassName("guarded");
let places = new Map();
let working = 0;
let timer;
let clicked;

/** A button whose act cannot be taken back. `act` may be async. */
export function guarded(selector, label, act) {
  async function onclick() {
    working++;
    rest();
    try {
      await act();
    } finally {
      working--;
      rest();
    }
  }
  return h(`${selector}.guarded`, { type: "button", "aria-disabled": true, onclick }, label);
}

function rest() {
  const disable = (value) => [...buttons].forEach((button) => (button.ariaDisabled = value));
  disable(true);
  clearTimeout(timer);
  timer = setTimeout(() => disable(working > 0), REST);
}

/** The position ignores scrolling, because a person who scrolls to a button means that button. */
function placeOf(element) {
  return element
    ? `${element.offsetLeft},${element.offsetTop} ${placeOf(element.offsetParent)}`
    : "";
}

function watch() {
  const before = places;
  places = new Map([...buttons].map((button) => [button, placeOf(button)]));
  const moved = [...places].some(([button, place]) => before.get(button) !== place);
  if (moved || before.size !== places.size) rest();
}

function screen(event) {
  const control = event.target.closest("a, button");
  const resting = control?.matches(".guarded[aria-disabled=true]");
  if (event.detail <= 1) clicked = control;
  // A double click's second half is dropped if it lands on any other link or button.
  if (resting || (control && control !== clicked)) {
    event.preventDefault();
    event.stopPropagation();
    rest();
  }
}

new MutationObserver(watch).observe(document.body, {
  childList: true,
  subtree: true,
  attributeFilter: ["open", "hidden"],
});
addEventListener("click", screen, { capture: true });
