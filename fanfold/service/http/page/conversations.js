// The list of chats, in which they are opened, renamed and removed.

import { addressOf, entryOf, listed, onListChange, save, unlist } from "./chat-list.js";
import { fill, h, iconButton, keyed } from "./dom.js";
import { discardDrafts } from "./draft-store.js";
import { ago, now } from "./format.js";
import { Outbox } from "./records.js";
import { chosenAgent, forgetSession, openChat, session, whileHere } from "./session.js";

const FORGET = "Remove this chat from the list? This browser can then no longer open it.";

export const isListed = (slug) => Boolean(entryOf({ session, slug }));

/** Put this conversation at the head of the list. It keeps the title that it has. */
export function remember(slug, title) {
  save({ session, slug, title, ...entryOf({ session, slug }), used: now() });
}

/** The one of `agents` that this tab talks to. */
export function currentAgent(agents) {
  const last = listed().find((each) => each.session === session);
  const slugs = [chosenAgent, last?.slug, "main", agents[0]?.slug];
  return slugs.map((slug) => agents.find((each) => each.slug === slug)).find(Boolean);
}

/** `onStay` is called when the conversation that is already open is chosen. */
export function Conversations(agents, open, onStay) {
  const list = h("div");
  const element = h("nav.chats", { "aria-label": "Chats" }, h("h2.label", "Chats"), list);
  const rowsOf = keyed(addressOf, (chat) =>
    Row(chat, chat.session === session && chat.slug === open.slug, onStay),
  );
  let wasListed = false;

  function draw() {
    // Every tab leaves a chat that was removed, or its next message would bring the chat back.
    if (wasListed && !isListed(open.slug)) return openChat(open.slug);
    wasListed = isListed(open.slug);
    const chats = listed().filter((chat) => agents.some((each) => each.slug === chat.slug));
    element.hidden = !chats.length;
    fill(
      list,
      rowsOf(chats).map((row, i) => row.draw(chats[i])),
    );
  }

  onListChange(draw, whileHere);
  setInterval(draw, 60_000);
  draw();
  return element;
}

function Row(chat, current, onStay) {
  const [name, age] = [h("span", { dir: "auto" }), h("small")];
  const onclick = () => (current ? onStay() : openChat(chat.slug, chat.session));
  const opener = h("button", { onclick }, name, age);
  const renamer = iconButton("edit", "Rename", rename);
  const buttons = [opener, renamer, iconButton("close", "Remove from the list", remove)];
  const element = h("div", { "aria-current": current }, buttons);

  function rename() {
    const input = h("input", { "aria-label": "Name of the chat", maxlength: 100, dir: "auto" });
    input.value = opener.title;
    input.addEventListener("keydown", (event) => {
      if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
      if (event.key === "Escape") input.value = "";
      event.preventDefault();
      input.blur();
      opener.focus();
    });
    input.addEventListener("blur", finish, { once: true });
    fill(element, input);
    input.select();

    function finish() {
      const [entry, title] = [entryOf(chat), input.value.trim()];
      fill(element, buttons);
      if (entry && title) save({ ...entry, title });
    }
  }

  async function remove() {
    if (!confirm(FORGET)) return;
    await Outbox(chat).clear();
    discardDrafts(chat.session);
    forgetSession(chat.session);
    unlist(chat);
  }

  function draw({ title, used }) {
    opener.title = name.textContent = title;
    age.textContent = ago(used);
    return element;
  }

  return { draw };
}
