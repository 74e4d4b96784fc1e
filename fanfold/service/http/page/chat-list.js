// This browser's chats. The server lists no sessions, because their ids grant access.

// Each chat has its own entry, so that two tabs never overwrite each other's changes.
const PREFIX = "fanfold.chat.";

const nameOf = ({ session, slug }) => `${PREFIX}${session}.${slug}`;
const changed = (key) => dispatchEvent(new StorageEvent("storage", { key }));

/** Each is `{session, slug, title, used}`, and the one that was last used comes first. */
export function listed() {
  return Object.keys(localStorage)
    .filter((name) => name.startsWith(PREFIX))
    .map((name) => JSON.parse(localStorage.getItem(name)))
    .sort((a, b) => b.used - a.used);
}

export const entryOf = (chat) => JSON.parse(localStorage.getItem(nameOf(chat)));
export const hasChat = (session) => listed().some((chat) => chat.session === session);

/** An address gets shared, so it holds too little of the session's id to open it elsewhere. */
export const addressOf = ({ session, slug }) => `${session.slice(0, 8)}.${slug}`;
export const chatAt = (address) => listed().find((chat) => addressOf(chat) === address);

export function save(chat) {
  localStorage.setItem(nameOf(chat), JSON.stringify({ ...chat, title: chat.title.slice(0, 100) }));
  changed(nameOf(chat));
}

export function unlist(chat) {
  localStorage.removeItem(nameOf(chat));
  changed(nameOf(chat));
}

/** `listener` hears of this tab's changes, and of other tabs'. */
export function onListChange(listener, options) {
  addEventListener("storage", ({ key }) => (!key || key.startsWith(PREFIX)) && listener(), options);
}
