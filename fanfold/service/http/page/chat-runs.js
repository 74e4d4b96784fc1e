// The progress of a chat's runs. Above the composer, it shows the forms for what they ask, and the
// active runs that no reply started, such as a trial's whole plan.

import { get, post, runUrl } from "./api.js";
import { Approval } from "./approval.js";
import { fill, h, keyed } from "./dom.js";
import { onePane } from "./panes.js";
import { link, place } from "./place.js";
import { RunCard } from "./run-card.js";

/** `onChange` is called when the person may have started a run, or has answered one. */
export function ChatRuns(onChange) {
  const progress = new Map();
  /** For each run that had stopped when it was read, how often the chat then mentioned it. */
  const readAt = new Map();
  const element = h("section.active-runs", { "aria-label": "Active runs" });
  const cardsOf = keyed((id) => id, RunCard);
  const formsOf = keyed(({ run, request }) => `${run.workflow_id} ${request.request_id}`, Question);
  let unmentioned = [];

  function Question({ run: { workflow_id: id, title, tasks }, request }) {
    async function respond(response) {
      progress.set(id, await post(runUrl(id, "requests", request.request_id), { response }));
      draw();
      onChange();
    }
    const task = tasks.find((each) => each.id === request.node_id);
    const opener = h("a", { href: link({ run: id }), dir: "auto" }, title);
    return { id, element: h("div.question", opener, Approval(request, task, respond, id)) };
  }

  function draw() {
    const asked = [...progress.values()].flatMap((run) =>
      run.pending.map((request) => ({ run, request })),
    );
    const cards = cardsOf(unmentioned.filter((id) => !progress.get(id)?.pending.length));
    for (const card of cards) card.draw(progress.get(card.id));
    // A run that is open beside the chat speaks for itself.
    const isOutOfSight = ({ id }) => onePane.matches || id !== place().run;
    const shown = [...formsOf(asked), ...cards].filter(isOutOfSight);
    fill(
      element,
      shown.map((each) => each.element),
    );
  }

  async function read(id, mentions) {
    const before = progress.get(id);
    try {
      const run = await get(runUrl(id, "progress"));
      // If an answer was taken during this request, its status is the newer one.
      if (progress.get(id) === before) progress.set(id, run);
    } catch (error) {
      if (error.status !== 404) throw error;
      progress.delete(id);
    }
    readAt.set(id, mentions);
  }

  /** A stopped run is read again only if it is resumed, which ends in another notification. */
  async function refresh(turns, active = []) {
    const mentioned = turns.flatMap((turn) => [turn.reports ?? [], turn.runs ?? []].flat());
    const reads = [...new Set([...mentioned, ...active, ...progress.keys()])].map((id) => {
      if (active.includes(id)) return read(id, null);
      const mentions = mentioned.filter((each) => each === id).length;
      return readAt.get(id) !== mentions && read(id, mentions);
    });
    await Promise.all(reads);
    unmentioned = active.filter((id) => !mentioned.includes(id));
    draw();
  }

  addEventListener("hashchange", ({ oldURL }) => {
    draw();
    const { run } = place();
    if (run && !oldURL.includes(run)) onChange();
  });
  onePane.addEventListener("change", draw);
  return { element, progress, refresh };
}
