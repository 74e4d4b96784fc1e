// The progress of a chat's runs, and the forms for what they ask.

import { get, post, runUrl } from "./api.js";
import { Approval } from "./approval.js";
import { fill, h, keyed } from "./dom.js";
import { onePane } from "./panes.js";
import { link, place } from "./place.js";

/** `onAnswer` is called once a question has been answered here. */
export function ChatRuns(onAnswer) {
  const progress = new Map();
  /** For each run that had stopped when it was read, how often the chat then mentioned it. */
  const readAt = new Map();
  const element = h("section.questions", { "aria-label": "Waiting for you" });
  const formsOf = keyed(({ run, request }) => `${run.workflow_id} ${request.request_id}`, Question);

  function Question({ run: { workflow_id: id, title, tasks }, request }) {
    async function respond(response) {
      progress.set(id, await post(runUrl(id, "requests", request.request_id), { response }));
      draw();
      onAnswer();
    }
    const task = tasks.find((each) => each.id === request.node_id);
    const opener = h("a", { href: link({ run: id }), dir: "auto" }, title);
    return { id, element: h("div", opener, Approval(request, task, respond)) };
  }

  function draw() {
    const asked = [...progress.values()].flatMap((run) =>
      run.pending.map((request) => ({ run, request })),
    );
    // A run that is open beside the chat shows its own forms.
    const shown = formsOf(asked).filter(({ id }) => onePane.matches || id !== place().run);
    fill(
      element,
      shown.map((form) => form.element),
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
    draw();
  }

  addEventListener("hashchange", draw);
  onePane.addEventListener("change", draw);
  return { element, progress, refresh };
}
