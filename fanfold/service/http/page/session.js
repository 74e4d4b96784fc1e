// A session is one conversation, with the runs that it started. The address names it. Otherwise
// each tab stays in its own, and a new tab begins in the one that was last in use.

import { chatAt, hasChat } from "./chat-list.js";
import { place } from "./place.js";

const SESSION = "fanfold.session";
const AGENT = "fanfold.agent";
const leaving = new AbortController();

/** A page on plain HTTP has no `crypto.randomUUID`. */
export function randomId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

function resumed() {
  const last = localStorage.getItem(SESSION);
  const own = sessionStorage.getItem(SESSION) ?? last;
  // A tab that is restored after a sign-out or a removal still knows its session.
  return own === last || hasChat(own) ? own : null;
}

const addressed = chatAt(place().chat);
export const session = addressed?.session ?? resumed() ?? randomId();
/** The slug of the agent that this tab was told to talk to, if any. */
export const chosenAgent = addressed?.slug ?? sessionStorage.getItem(AGENT);
/** Options for a listener that must not act while the page is on its way to another session. */
export const whileHere = { signal: leaving.signal };

function use(id) {
  for (const storage of [sessionStorage, localStorage]) storage.setItem(SESSION, id);
}

/** Everything on the page belongs to its session, so the page is loaded afresh. */
export function reloadAt(fragment) {
  leaving.abort();
  history.replaceState(null, "", location.pathname + fragment);
  location.reload();
}

/** Without an `id`, it is a new chat. */
export function openChat(slug, id = randomId()) {
  sessionStorage.setItem(AGENT, slug);
  use(id);
  // Back returns to the chat that is being left.
  history.pushState(null, "");
  reloadAt("");
}

/** A new tab must not begin in a chat that has been removed. */
export function forgetSession(id) {
  if (localStorage.getItem(SESSION) === id) localStorage.removeItem(SESSION);
}

addEventListener("focus", () => hasChat(session) && use(session), whileHere);
use(session);
