// One turn of a conversation: a message, and its reply or the reason that it has none.

import { get, runUrl } from "./api.js";
import { fill, h, icon, whenChanged } from "./dom.js";
import { markdown } from "./markdown.js";
import { link } from "./place.js";
import { copyButton, wideButton } from "./reading.js";
import { badge } from "./status.js";

const titles = new Map();

/** `actions` has `retry`, `edit` and `discard`, each of which is given a message's key. */
export function Turn({ key, file, notification }, actions) {
  const words = h("div");
  const chips = h("div.chips");
  const tools = h(
    "div.message-tools",
    copyButton(() => latest),
    wideButton("Answer", () => markdown(latest)),
  );
  const answer = h("div.message.assistant", words, chips, tools);
  const trouble = h("div.trouble");
  const element = h("article.turn");
  let asked;
  let latest = "";

  // The text can change, because the server adds a note on what it left out of the file.
  const drawAsked = whenChanged((text) => {
    asked = notification ? notificationLine(text) : bubble(text, file);
  });

  const drawChips = whenChanged((runs, tool) =>
    fill(chips, runs.map(runChip), tool && h("span.chip", icon("tool"), tool)),
  );

  const drawTrouble = whenChanged((problem) => {
    const button = (kind, label, act) => h(kind, { onclick: () => act(key) }, label);
    const buttons = h(
      "div",
      button("button.primary", "Retry", actions.retry),
      button("button", "Edit", actions.edit),
      button("button", "Discard", actions.discard),
    );
    fill(trouble, h("p.problem", { role: "alert" }, problem), !notification && buttons);
  });

  function draw({ text, reply = "", runs = [], tool, busy, problem }) {
    drawAsked(text);
    if (reply !== latest) fill(words, markdown((latest = reply)));
    drawChips(runs, tool);
    drawTrouble(problem);
    answer.ariaBusy = busy ? "true" : null;
    tools.hidden = busy || !reply;
    fill(element, asked, (busy || reply || runs.length > 0) && answer, problem && trouble);
  }

  return { element, answer, draw };
}

function bubble(text, file) {
  const chip = file && h("span.chip", icon("attach"), h("span", file));
  const tools = h(
    "div.message-tools",
    copyButton(() => text),
  );
  return h("div.asked", tools, h("div.message.user", { dir: "auto" }, text, chip));
}

function notificationLine(text) {
  const field = (name) => new RegExp(`<${name}>(.*?)</`).exec(text)?.[1] ?? "";
  const run = field("workflow-id");
  const partial = field("status") === "Completed" && / failed/.test(field("summary"));
  const state = partial ? "partial" : field("status").toLowerCase();
  const properties = { href: link({ run }), title: field("summary") };
  return h("a.notification", properties, runTitle(run), badge(state));
}

function runChip(run) {
  return h("a.chip", { href: link({ run }), title: "Open the run" }, icon("graph"), runTitle(run));
}

/** The run's id stands in until its title arrives, and for good if the run has been pruned. */
function runTitle(id) {
  const title = h("span", `Run ${id.slice(0, 8)}`);
  if (!titles.has(id))
    titles.set(
      id,
      get(runUrl(id, "progress")).then((run) => run.title),
    );
  titles.get(id).then(
    (text) => text && fill(title, text),
    () => titles.delete(id),
  );
  return title;
}
