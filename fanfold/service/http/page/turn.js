// One turn of a conversation: a message, and its reply or the reason that it has none.

import { fill, h, icon, keyed, whenChanged } from "./dom.js";
import { withLabels } from "./layout.js";
import { markdown } from "./markdown.js";
import { withRowLinks } from "./mentions.js";
import { link } from "./place.js";
import { copyButton, wideButton } from "./reading.js";
import { RunCard, titleOf } from "./run-card.js";
import { badge } from "./status.js";

/** What the server adds to a message, about how it read the file. */
const READING_NOTES = /\n\n\(The attachment: .*/s;

/** `actions` has `retry`, `edit` and `discard`, each of which is given a message's key. */
export function Turn(turn, actions) {
  const { key, notification, reports } = turn;
  const words = h("div");
  const chips = h("div.chips");
  const toolChip = h("span.chip");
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
  const drawAsked = whenChanged((text, file, title) => {
    asked = notification ? notificationLine(turn, title) : bubble(text, file);
  });

  const cardsOf = keyed((id) => id, RunCard);
  const drawTool = whenChanged((tool) => fill(toolChip, icon("tool"), tool));

  // An id or a count leads to its rows only where the reply is known to be about one run.
  const linkRows = whenChanged((_, runs) => runs.length === 1 && withRowLinks(runs[0], words));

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

  /** `progress` has that of the chat's runs, by id. */
  function draw({ text, file, reply = "", runs = [], progress, tool, busy, problem }) {
    drawAsked(text, file, reports && titleOf(reports, progress.get(reports)));
    if (reply !== latest) fill(words, markdown((latest = reply)));
    if (!busy) linkRows(reply, reports ? [reports] : runs);
    const cards = cardsOf(runs);
    for (const card of cards) card.draw(progress.get(card.id));
    drawTool(tool);
    fill(
      chips,
      cards.map((card) => card.element),
      tool && toolChip,
    );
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
  const shown = text.replace(READING_NOTES, withLabels);
  return h("div.asked", tools, h("div.message.user", { dir: "auto" }, shown, chip));
}

function notificationLine({ reports: run, state, summary }, title) {
  const properties = { href: link({ run }), title: summary };
  return h("a.notification", properties, h("span", title), badge(state));
}
