// Where drafts are kept. Each tab has its own, and takes up one that a closed tab has left.

import { hasChat } from "./chat-list.js";
import { randomId, session } from "./session.js";

const PREFIX = "fanfold.draft.";
const TAB = "fanfold.tab";

if (!sessionStorage.getItem(TAB)) sessionStorage.setItem(TAB, randomId());
const own = `${PREFIX}${session}.${sessionStorage.getItem(TAB)}`;
// The browser lets go of a lock when its tab closes or crashes. A page on plain HTTP has no locks,
// and there a new tab takes up an open tab's draft too.
navigator.locks?.request(own, { mode: "shared" }, () => new Promise(() => {}));

const read = (name) => JSON.parse(localStorage.getItem(name));

function drafts() {
  const names = Object.keys(localStorage).filter((name) => name.startsWith(PREFIX));
  return names.map((name) => ({ name, ...read(name) })).sort((a, b) => b.written - a.written);
}

export const ownDraft = () => read(own)?.draft;

/** It throws if the browser has no room. */
export function keepDraft(draft) {
  if (!draft.text && !draft.attachment) localStorage.removeItem(own);
  else localStorage.setItem(own, JSON.stringify({ session, written: Date.now(), draft }));
}

/** `take` is given the newest draft that was left in this chat, if this tab has none. */
export async function adoptDraft(take) {
  const { held = [] } = (await navigator.locks?.query()) ?? {};
  // A chat without a message is in no list, so its draft goes to the next new chat.
  const belongs = (other) => other === session || !(hasChat(other) || hasChat(session));
  const left = drafts().find(
    (each) => belongs(each.session) && !held.some((lock) => lock.name === each.name),
  );
  if (!left || ownDraft()) return;
  localStorage.removeItem(left.name);
  take(left.draft);
}

export function discardDrafts(id) {
  for (const each of drafts()) if (each.session === id) localStorage.removeItem(each.name);
}
