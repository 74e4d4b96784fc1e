import { get, post, root } from "./api.js";
import { dialog, fill, h, keyed } from "./dom.js";
import { count, date, seconds } from "./format.js";
import { guarded } from "./guard.js";
import { poll } from "./poll.js";
import { failureCallout } from "./status.js";
import { plain } from "./values.js";

const SHOWN = 50;

/** The admin's list of the messages that triggers gave up on. It is hidden while there are none. */
export function SetAside() {
  const button = h("button.quiet.set-aside", { hidden: true, onclick: () => box.showModal() });
  const list = h("div");
  const box = dialog("dialog.set-aside", "Messages set aside", list);
  const cardsOf = keyed(
    (message) => message.id,
    (message) => Card(message, refresh),
  );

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
    if (!messages.length) box.close();
  }

  poll(refresh, 15_000, 15_000);
  return h("div", button, box);
}

function Card(message, onChange) {
  const problem = h("p.problem", { role: "alert" });
  const act = (action) =>
    post(`${root}/set-aside/${encodeURIComponent(message.id)}/${action}`)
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
