// Messages that the server has not stored yet. They wait in IndexedDB, which can hold their files,
// so that neither a failed turn nor a reload loses one.

import { session } from "./session.js";

const STORE = "messages";
let database;

function result(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

function open() {
  const request = indexedDB.open("fanfold.outbox");
  request.onupgradeneeded = () =>
    request.result.createObjectStore(STORE, { keyPath: "key" }).createIndex("chat", "chat");
  return result(request);
}

/** A browser that stores nothing, or has no room, must still be able to send. */
async function using(ask) {
  try {
    const transaction = (await (database ??= open())).transaction(STORE, "readwrite");
    const request = ask(transaction.objectStore(STORE));
    // Left to commit by itself, it would be undone by a reload that came first.
    transaction.commit();
    return await result(request);
  } catch (error) {
    console.warn("The outbox will not outlast this page.", error);
  }
}

export function Outbox(slug) {
  const chat = `${session}.${slug}`;
  const messages = new Map();
  const loaded = using((store) => store.index("chat").getAll(chat)).then((kept = []) => {
    for (const message of kept.sort((a, b) => a.sent - b.sent)) messages.set(message.key, message);
  });
  return {
    loaded,
    messages,
    put(message) {
      messages.set(message.key, message);
      return using((store) => store.put({ ...message, chat }));
    },
    remove(key) {
      if (messages.delete(key)) using((store) => store.delete(key));
    },
  };
}
