// Shows a map's rows one by one in a random order, and takes a verdict on each.

import { get, runUrl } from "./api.js";
import { cellText, fieldsOf } from "./cells.js";
import { fill, h } from "./dom.js";
import { openTranscript } from "./requests.js";
import { nodeLink } from "./status.js";
import { valueText } from "./values.js";

/** `save` is given a row's index and its verdict. */
export function Marking(id, task, save) {
  const shown = h("div.marked");
  const controls = h("div");
  const problem = h("p.problem", { role: "alert" });
  const element = h(
    "section.marking",
    { "aria-label": "Row to check", tabindex: 0, onkeydown },
    controls,
    problem,
    shown,
  );
  const keyButton = (key, label, onclick) =>
    h(
      "button",
      { "aria-keyshortcuts": key, onclick },
      label,
      h("kbd", { "aria-hidden": true }, key),
    );
  const buttons = {
    y: keyButton("y", "Right", () => mark(true)),
    n: keyButton("n", "Wrong", correct),
    b: keyButton("b", "Back", back),
    t: keyButton("t", "Transcript", () => openTranscript(id, queue[0].node_id)),
  };
  const bar = h("div.verdicts", Object.values(buttons));
  const marked = [];
  let queue = [];
  let choices = {};
  let isSaving = false;

  /** A key that is held down would mark rows that nobody has read. */
  function onkeydown(event) {
    const { key, repeat, ctrlKey, metaKey, altKey } = event;
    if (!bar.isConnected || repeat || ctrlKey || metaKey || altKey) return;
    if (!Object.hasOwn(buttons, key)) return;
    // The letter would otherwise be typed into the field that it opens.
    event.preventDefault();
    buttons[key].click();
  }

  /** The row in view stays, since a verdict on it may be on its way. */
  async function load() {
    if (queue.length) return;
    const found = await get(runUrl(id, "unmarked"), { task });
    if (queue.length) return;
    ({ rows: queue, choices } = found);
    draw();
  }

  async function mark(verdict) {
    if (isSaving) return;
    isSaving = element.ariaBusy = true;
    fill(problem);
    try {
      await save(queue[0].index, verdict);
      marked.push(queue.shift());
      await load().finally(draw);
    } catch (error) {
      fill(problem, error.message);
    }
    isSaving = element.ariaBusy = false;
  }

  /** The row keeps its mark until it is given another. */
  function back() {
    if (isSaving) return;
    queue.unshift(marked.pop());
    draw();
  }

  function correct() {
    if (isSaving) return;
    fill(controls, Correction(queue[0], choices, mark, draw));
    controls.querySelector("select, input, button").focus();
  }

  function draw() {
    const [row] = queue;
    // The control that has the focus may go, and the keys must still work.
    if (element.contains(document.activeElement)) element.focus({ preventScroll: true });
    buttons.y.disabled = !row || Boolean(row.error);
    buttons.n.disabled = buttons.t.disabled = !row;
    buttons.b.disabled = !marked.length;
    fill(controls, bar);
    fill(shown, row ? rowView(row) : h("p.hint", "No answered row is left to check."));
  }

  new IntersectionObserver(([{ isIntersecting }]) => {
    const isTyping = document.activeElement.matches("input, textarea, select");
    if (isIntersecting && !isTyping) element.focus({ preventScroll: true });
  }).observe(element);
  return { element, load, isIdle: () => !queue.length };
}

function rowView(row) {
  const list = (part) =>
    h(
      "dl",
      Object.entries(fieldsOf(row, part)).map(([name, value]) => [
        h("dt", name),
        h("dd", { dir: "auto" }, cellText(value)),
      ]),
    );
  return [
    h(
      "div",
      h("h3.label", "Answer"),
      row.error ? h("p.bad", "It failed: ", h("code", row.error)) : list("answer"),
    ),
    h("div", h("h3.label", "Item ", nodeLink(row.node_id)), list("source")),
  ];
}

/** Asks for the right value of each enum and boolean, or if there are none, of each field. */
function Correction(row, choices, mark, cancel) {
  const answer = fieldsOf(row, "answer");
  const at = (name) =>
    answer[name] ?? name.split(".").reduce((value, step) => value?.[step], answer);
  const fields = Object.keys(choices).length
    ? Object.entries(choices).map(([name, values]) => choiceField(name, at(name), values))
    : Object.entries(answer).map(([name, value]) => textField(name, value));

  function onsubmit(event) {
    event.preventDefault();
    const changed = fields.filter(({ input, given }) => input.value !== given);
    mark(changed.length > 0 && Object.fromEntries(changed.map((each) => [each.name, each.read()])));
  }

  function onkeydown(event) {
    if (event.key === "Escape") cancel();
    // A browser does not send a form from a select.
    else if (event.key === "Enter" && event.target.matches("select")) onsubmit(event);
  }

  return h(
    "form.verdicts",
    { "aria-label": "The right answer", onsubmit, onkeydown },
    fields.map(({ name, input }) => h("label", `The right ${name}`, input)),
    h("button.primary", "Mark as wrong"),
    h("button", { type: "button", onclick: cancel }, "Cancel"),
  );
}

function choiceField(name, given, values) {
  const others = values.filter((value) => JSON.stringify(value) !== JSON.stringify(given));
  const input = h(
    "select",
    h("option", { value: "" }, given === undefined ? "(not given)" : "(as answered)"),
    others.map((value, i) => h("option", { value: `${i}` }, valueText(value))),
  );
  return { name, input, given: "", read: () => others[input.value] };
}

function textField(name, value) {
  const input = h("input", { value: cellText(value), autocomplete: "off" });
  input.addEventListener("focus", () => input.select());
  return { name, input, given: input.value, read: () => input.value };
}
