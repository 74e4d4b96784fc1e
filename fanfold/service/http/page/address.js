// Keeps the open chat and the address in step. Links within the page name no chat, so that a run's
// link is the same in all of them.

import { base, get, root } from "./api.js";
import { addressOf, chatAt, entryOf, listed, onListChange } from "./chat-list.js";
import { linkHere, place } from "./place.js";
import { reloadAt, session, whileHere } from "./session.js";

const isWith = (agents) => (chat) => agents.some((agent) => agent.slug === chat?.slug);

/** `onUnknown` is called if the address names only a chat, and this browser does not have it. */
export function followAddress(agents, { slug }, onUnknown) {
  const here = { session, slug };

  function write() {
    const chat = entryOf(here) ? addressOf(here) : undefined;
    if (place().chat !== chat) history.replaceState(null, "", linkHere({ chat }));
  }

  function read() {
    const { chat, run } = place();
    if (chat && chat !== addressOf(here)) {
      if (isWith(agents)(chatAt(chat))) return reloadAt(location.hash);
      if (!run) onUnknown();
    }
    write();
  }

  addEventListener("hashchange", read, whileHere);
  onListChange(write, whileHere);
  read();
}

/** A run is in sight only of its own session, so this goes to the chat that has it, if one does. */
export async function goToChatOf(run, agents) {
  const statusIn = (routes, id) =>
    get(`${routes}/runs/${encodeURIComponent(run)}/progress`, {}, id).then(
      () => 200,
      (error) => error.status,
    );
  const others = listed().filter((chat) => chat.session !== session && isWith(agents)(chat));
  if (!others.length || (await statusIn(base, session)) !== 404) return;
  for (const chat of others) {
    const status = await statusIn(`${root}/agents/${chat.slug}`, chat.session);
    if (place().run !== run) return;
    if (status === 200) return reloadAt(linkHere({ chat: addressOf(chat) }));
  }
}
