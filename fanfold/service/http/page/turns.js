// A conversation is what the server has stored, then the turns that it is taking, and what is still
// in this browser's outbox. A message keeps one key through all three, and through every retry.

const UNANSWERED = "This message has not been answered.";

/** `streams` has the replies that this tab is receiving, by key. */
export function turnsOf(history, outbox, streams) {
  const all = storedTurns(history.messages);
  const add = (turn, at = all.length) =>
    all.some((each) => each.id === turn.id) || all.splice(at, 0, turn);
  for (const turn of (history.pending ?? []).map(pendingTurn))
    add(streams.get(turn.key)?.reply ? { ...turn, ...streams.get(turn.key) } : turn);
  for (const message of outbox.all.values()) {
    const turn = { ...message, id: message.key, file: message.upload?.name };
    // A message that failed stays where it was sent, though the conversation goes on.
    const at = all.findIndex((each) => each.id === message.after) + 1;
    if (streams.has(turn.key)) add({ ...turn, ...streams.get(turn.key) });
    else add({ problem: UNANSWERED, ...turn }, at || !message.after ? at : all.length);
  }
  return all.map((turn) => (turn.notification ? { ...turn, ...reportIn(turn.text) } : turn));
}

/** The `name` of the file that the next message will use, and the `fields` that tie it to that. */
export function fileInUse(turns, { attachment: latest, truncated }) {
  const turn = turns.findLast((each) => each.file && !each.replaced);
  if (!turn) {
    const isOutOfView = latest && (truncated || !latest.file);
    if (isOutOfView) return { name: latest.file, fields: { attachment: latest.id } };
    return { fields: { attachment: "none" } };
  }
  const { file: name, upload, layout, attachment, received } = turn;
  // The server may never have got the file of a message that failed, so it is sent again.
  return { name, fields: upload && !received ? { upload, layout } : { attachment } };
}

/** The server stores a message together with its reply. Other clients' messages have no key. */
function storedTurns(messages) {
  const turns = [];
  const seen = new Map();
  for (const { role, key, text, ...rest } of messages) {
    if (role === "user") {
      seen.set(text, (seen.get(text) ?? 0) + 1);
      turns.push({ ...rest, key, text, id: key ?? `${seen.get(text)} ${text}` });
    } else if (turns.length) {
      Object.assign(turns.at(-1), { reply: text, runs: rest.runs });
    }
  }
  return turns;
}

function pendingTurn({ error, ...message }) {
  const again = "The agent could not report on this run, and will try again.";
  const busy = "reply" in message;
  const problem = error && !busy && `${again} ${error}`;
  return { ...message, id: message.key ?? `pending ${message.text}`, busy, problem };
}

/** The run that a notification `reports` on, and how it stopped. */
function reportIn(text) {
  const field = (name) => new RegExp(`<${name}>(.*?)</`).exec(text)?.[1] ?? "";
  const summary = field("summary");
  const partial = field("status") === "Completed" && / failed/.test(summary);
  const state = partial ? "partial" : field("status").toLowerCase();
  return { reports: field("workflow-id"), state, summary };
}
