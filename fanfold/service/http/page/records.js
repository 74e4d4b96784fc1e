// Records that outlast a reload. They are kept in IndexedDB, because it can hold files.

import { whileHere } from "./session.js";

const STORE = "records";
let database;

function result(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

function open() {
  const request = indexedDB.open("fanfold");
  request.onupgradeneeded = () =>
    request.result.createObjectStore(STORE, { keyPath: "key" }).createIndex("group", "group");
  return result(request);
}

/** This never throws, because a browser that cannot store must still be able to send. */
async function using(ask) {
  try {
    const transaction = (await (database ??= open())).transaction(STORE, "readwrite");
    const request = ask(transaction.objectStore(STORE));
    // The automatic commit comes later, and a reload before it would undo the write.
    transaction.commit();
    return await result(request);
  } catch (error) {
    console.warn("The browser could not keep a message or a file.", error);
  }
}

/** One group's records, oldest first. Each has a unique `key`, and the time it was `created`. */
export function Records(group) {
  const all = new Map();
  const loaded = using((store) => store.index("group").getAll(group)).then((kept = []) => {
    for (const record of kept.sort((a, b) => a.created - b.created)) all.set(record.key, record);
  });
  return {
    loaded,
    all,
    put(record) {
      all.set(record.key, record);
      // A reload cuts a reply off, and that failure must not be kept after a sign-out.
      if (whileHere.signal.aborted) return;
      return using((store) => store.put({ ...record, group }));
    },
    remove(key) {
      if (all.delete(key)) using((store) => store.delete(key));
    },
    async clear() {
      await loaded;
      await Promise.all([...all.keys()].map((key) => using((store) => store.delete(key))));
      all.clear();
    },
  };
}

/** A chat's messages that the server has not stored yet. */
export const Outbox = ({ session, slug }) => Records(`${session}.${slug}`);

export const clearRecords = () => using((store) => store.clear());
