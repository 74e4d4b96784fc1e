import { get, post, root } from "./api.js";
import { dialog, fill, h, keyed } from "./dom.js";
import { count, date, seconds } from "./format.js";
import { guarded } from "./guard.js";
import { link } from "./place.js";
import { poll } from "./poll.js";
import { failureCallout } from "./status.js";
import { plain } from "./values.js";

const SHOWN = 50;
const UNDER_WAY = ["queued", "taken", "sent"];

/** The admin's list of the messages that triggers gave up on. It is hidden while there are none. */
export function SetAside() {
  const button = h("button.quiet.set-aside", { hidden: true, onclick: () => box.showModal() });
  const [resent, list] = [h("div"), h("div")];
  const box = dialog("dialog.set-aside", "Messages set aside", [resent, list]);
  const cardsOf = keyed(
    (message) => message.id,
    (message) => Card(message, refresh, follow),
  );
  let following = [];

  /** What became of a message stays in sight until the dialog is closed. */
  function follow(message, fate) {
    const note = Resent(message, fate, refresh, () => box.close());
    following.push(note);
    resent.prepend(note.element);
    note.element.scrollIntoView({ block: "nearest" });
  }

  box.addEventListener("close", () => {
    for (const note of following) note.stop();
    following = [];
    fill(resent);
  });

  async function refresh() {
    const { messages } = await get(`${root}/set-aside`);
    const more = messages.length - SHOWN;
    button.hidden = !messages.length;
    fill(button, `${count(messages.length)} set aside`);
    fill(
      list,
      cardsOf(messages.slice(0, SHOWN)),
      more > 0 && h("p.hint", `${count(more)} older ones follow once these are dealt with.`),
    );
    if (!messages.length && !following.length) box.close();
  }

  poll(refresh, 15_000, 15_000);
  return h("div", button, box);
}

function Resent(message, { id, queue }, onSetAside, onLeave) {
  const said = h("p", { role: "status" });
  const head = h("div.line", h("strong", queue), h("small", "Sent again"));
  const element = h("article.resent", head, plain(message.body), said);

  async function step() {
    const { state, text, workflow_id: run } = await get(urlOf(id, "fate"), { queue });
    const opens = run && [" ", h("a", { href: link({ run }), onclick: onLeave }, "Open it")];
    fill(said, text, opens);
    said.classList.toggle("problem", state === "set_aside");
    if (state === "set_aside") await onSetAside();
    if (!UNDER_WAY.includes(state)) polling.stop();
  }

  const polling = poll(step, 500, 3000);
  return { element, stop: polling.stop };
}

const urlOf = (id, action) => `${root}/set-aside/${encodeURIComponent(id)}/${action}`;

function Card(message, onChange, onResent) {
  const problem = h("p.problem", { role: "alert" });
  const act = (action) =>
    post(urlOf(message.id, action))
      .then((reply) => action === "resend" && onResent(message, reply))
      .then(onChange)
      .catch((error) => fill(problem, error.message));
  const discard = () => confirm("Delete this message for good?") && act("discard");
  const sent = `Sent ${date(seconds(message.insertion_time))}, given up at try ${message.dequeue_count}`;
  return h(
    "article",
    h("div.line", h("strong", message.queue), h("small", sent)),
    failureCallout({ code: message.error_code, message: message.error, remedy: message.remedy }),
    plain(message.body),
    problem,
    h(
      "div.actions",
      guarded("button", "Discard", discard),
      guarded("button.primary", "Resend", () => act("resend")),
    ),
  );
}
