// The message that is being written. It outlasts a reload, and its tab.

import { adoptDraft, keepDraft, ownDraft } from "./draft-store.js";
import { Records } from "./records.js";
import { randomId } from "./session.js";

/** A draft may never be sent, so files are deleted after this many milliseconds. */
const FILE_LIFETIME = 7 * 24 * 3600 * 1000;

export function Draft() {
  const files = Records("attachments");
  // `attachment` is the `{key, name}` of a file, and `layout` says how to read it.
  // `original` is the message that was taken back.
  let state = ownDraft() ?? { text: "" };
  let saved = true;

  function change(fields) {
    state = { ...state, ...fields };
    try {
      keepDraft(state);
      saved = true;
    } catch {
      saved = false;
    }
  }

  const file = () => files.all.get(state.attachment?.key)?.file;

  function attach(file) {
    files.remove(state.attachment?.key);
    const attachment = file && { key: randomId(), name: file.name };
    if (file) files.put({ key: attachment.key, created: Date.now(), file });
    change({ attachment, layout: undefined });
  }

  /** Put a sent message back. What has been typed since stays below it. */
  function takeBack({ key, text, upload, layout }) {
    if (upload) attach(upload);
    if (upload) change({ layout });
    const original = { key, text, fileKey: upload && state.attachment.key };
    change({ text: [text, state.text].filter(Boolean).join("\n\n"), original });
  }

  /** Empty the draft, and return its message without the file. */
  function take() {
    const { original, attachment, layout } = state;
    const text = state.text.trim() || `I have attached ${attachment.name}.`;
    // An unchanged message keeps its idempotency key, because its turn may have started a run.
    const unchanged = original?.text === text && original.fileKey === attachment?.key;
    attach();
    change({ text: "", original: undefined });
    return { key: unchanged ? original.key : randomId(), text, layout };
  }

  /** It resolves to the name of the attached file if the browser has lost that file. */
  const loaded = Promise.all([files.loaded, adoptDraft(change)]).then(() => {
    for (const { key, created } of files.all.values())
      if (created < Date.now() - FILE_LIFETIME) files.remove(key);
    const lost = !file() && state.attachment?.name;
    if (lost) attach();
    return lost;
  });

  // The browser asks before a reload would lose a text that is too long to store.
  addEventListener("beforeunload", (event) => saved || event.preventDefault());

  const write = (text) => change({ text });
  // A table that is read another way makes another message, which needs a key of its own.
  const declare = (layout) => change({ layout, original: undefined });
  const layout = () => state.layout;
  return { loaded, text: () => state.text, file, layout, write, attach, declare, takeBack, take };
}
