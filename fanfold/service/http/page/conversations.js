// This browser's conversations. The server lists no sessions, because their ids grant access.

import { fill, h, iconButton } from "./dom.js";
import { ago, now } from "./format.js";
import { session, switchSession } from "./session.js";

// Each conversation has its own entry, so that two tabs never overwrite each other's changes.
const PREFIX = "fanfold.chat.";
const AGENT = "fanfold.agent";
const FORGET = "Remove this chat from the list? This browser can then no longer open it.";

const nameOf = (session, slug) => `${PREFIX}${session}.${slug}`;
const changed = () => dispatchEvent(new StorageEvent("storage"));

function listed() {
  return Object.keys(localStorage)
    .filter((name) => name.startsWith(PREFIX))
    .map((name) => JSON.parse(localStorage.getItem(name)))
    .sort((a, b) => b.used - a.used);
}

export const isListed = (slug) => nameOf(session, slug) in localStorage;

/** Put this conversation at the head of the list. It keeps the title that it was first given. */
export function remember(slug, title) {
  const name = nameOf(session, slug);
  const known = JSON.parse(localStorage.getItem(name));
  const entry = { session, slug, title: title.slice(0, 100), ...known, used: now() };
  localStorage.setItem(name, JSON.stringify(entry));
  changed();
}

/** The one of `agents` that this tab talks to. */
export function currentAgent(agents) {
  const last = listed().find((each) => each.session === session);
  const slugs = [sessionStorage.getItem(AGENT), last?.slug, "main", agents[0]?.slug];
  return slugs.map((slug) => agents.find((each) => each.slug === slug)).find(Boolean);
}

export function openChat(slug, id) {
  sessionStorage.setItem(AGENT, slug);
  switchSession(id);
}

/** `onStay` is called when the conversation that is already open is chosen. */
export function Conversations(agents, open, onStay) {
  const list = h("div");
  const element = h("nav.chats", { "aria-label": "Chats" }, h("h2.label", "Chats"), list);

  function row({ session: id, slug, title, used }) {
    const current = id === session && slug === open.slug;
    const onclick = () => (current ? onStay() : openChat(slug, id));
    const forget = iconButton("close", "Remove from the list", () => {
      if (!confirm(FORGET)) return;
      localStorage.removeItem(nameOf(id, slug));
      if (current) openChat(slug);
      else changed();
    });
    const label = [h("span", { dir: "auto" }, title), h("small", ago(used))];
    return h("div", { "aria-current": current }, h("button", { title, onclick }, label), forget);
  }

  function draw() {
    const chats = listed().filter((chat) => agents.some((each) => each.slug === chat.slug));
    element.hidden = !chats.length;
    fill(list, chats.map(row));
  }

  addEventListener("storage", ({ key }) => (!key || key.startsWith(PREFIX)) && draw());
  setInterval(() => element.contains(document.activeElement) || draw(), 60_000);
  draw();
  return element;
}
