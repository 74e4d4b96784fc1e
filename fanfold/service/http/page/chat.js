// The chat's pane, which sends messages and follows their replies.

import { events, get, post, reason, RequestError, root } from "./api.js";
import { ChatRuns } from "./chat-runs.js";
import { Composer } from "./composer.js";
import { remember } from "./conversations.js";
import { h, iconButton } from "./dom.js";
import { poll } from "./poll.js";
import { Outbox } from "./records.js";
import { openChat, session } from "./session.js";
import { Transcript } from "./transcript.js";
import { fileInUse, turnsOf } from "./turns.js";

const PAGE = 200;
const UNREAD = { messages: [] };
const HINT = "To work through a list or a document, attach it or drop it on this page.";
const LOST = "The connection was lost before the reply. Retrying starts no run twice.";
const STOPPED = "You stopped this reply.";

const REWORD = "Edit the message, and send it again.";
const NEXT_STEPS = {
  provider_misconfigured: "Ask whoever runs this server to check the model's settings.",
  provider_quota_exhausted: "Retry once the provider's credit or quota has been raised.",
  provider_throttled: "Wait a minute, and retry.",
  subagent_input_too_long: "Shorten the message, or attach the text as a file.",
  subagent_refused: REWORD,
  subagent_content_filtered: REWORD,
  workflow_plan_refused: REWORD,
};
const RETRY = "Retry, and if it fails again, tell whoever runs this server.";

/** `onRun` is given the id of each run that a turn starts. `reveal` brings the chat into view. */
export function Chat(agent, agents, { onRun, reveal }) {
  const url = `${root}/agents/${agent.slug}`;
  const outbox = Outbox({ session, slug: agent.slug });
  /** By key, the replies that this tab is receiving. */
  const streams = new Map();
  let history = UNREAD;
  let limit = PAGE;
  let frame;

  const welcome = h("div.empty", h("h3", agent.name), h("p", agent.description), h("p.hint", HINT));
  const transcript = Transcript(welcome, showEarlier, {
    retry: (key) => send(outbox.all.get(key)),
    edit: (key) => takeBack(outbox.all.get(key)),
    discard,
  });
  const runs = ChatRuns(() => polling.wake());
  // A message waits for the first history, which says what file it will use.
  const first = Promise.withResolvers();
  const composer = Composer({ ready: first.promise, onSend, onStop: stop, onDrop: reveal });
  const turns = () => turnsOf(history, outbox, streams);

  function draw() {
    const all = turns();
    transcript.draw(
      all.map((turn) => ({ ...turn, progress: runs.progress })),
      history.truncated,
    );
    composer.showStop(all.some((turn) => turn.busy));
    composer.showInUse(fileInUse(all, history).name);
  }

  async function catchUp() {
    await outbox.loaded;
    history = await get(`${url}/history`, { limit }).finally(first.resolve);
    for (const { key } of history.messages) settle(outbox.all.get(key) ?? { key });
    draw();
    await runs.refresh(turns(), history.active_runs);
    draw();
    return history.pending?.some((message) => "reply" in message);
  }

  /** The server has stored the message, and its file replaces those of earlier ones that failed. */
  function settle({ key, upload, created }) {
    outbox.remove(key);
    streams.delete(key);
    for (const other of outbox.all.values())
      if (upload && other.created < created) outbox.put({ ...other, replaced: true });
  }

  function showEarlier() {
    limit += PAGE;
    polling.wake();
  }

  function discard(key) {
    outbox.remove(key);
    draw();
  }

  function takeBack(message, why) {
    composer.takeBack(message, why);
    discard(message.key);
  }

  /** A message is tied to its file now, so that a retry does not take a newer one. */
  function onSend(message, chosen) {
    const inherits = !message.upload && history !== UNREAD;
    send({ ...message, ...(inherits && fileInUse(turns(), history).fields) }, chosen);
  }

  async function send({ key, text, upload, layout, attachment }, chosen) {
    const stream = { reply: "", runs: [], busy: true, cut: new AbortController() };
    outbox.remove(key);
    const position = { created: Date.now(), after: turns().at(-1)?.id };
    const message = { key, text, upload, layout, attachment, ...position };
    streams.set(key, stream);
    const kept = outbox.put(message);
    remember(agent.slug, text);
    transcript.followAgain();
    draw();
    await kept;
    try {
      await receive(message, stream);
      stream.busy = false;
    } catch (error) {
      streams.delete(key);
      const told = error instanceof RequestError ? error.message : LOST;
      const problem = stream.cut.signal.aborted ? STOPPED : told;
      // A retry of a bad request would fail again, so the message goes back to be edited.
      if ([400, 413].includes(error.status) && composer.isEmpty())
        takeBack({ ...message, upload: chosen ?? upload }, told);
      else if (outbox.all.has(key)) outbox.put({ ...message, problem, reply: stream.reply });
    }
    history.pending = history.pending?.filter((each) => each.key !== key);
    draw();
    polling.wake();
  }

  async function receive({ key, text, upload, layout = {}, attachment }, stream) {
    const body = new FormData();
    body.set("prompt", text);
    if (upload) body.set("file", upload);
    if (attachment) body.set("attachment", attachment);
    for (const [name, value] of Object.entries(layout)) body.set(name, value);
    const headers = { "idempotency-key": key };
    const request = { method: "POST", body, headers, signal: stream.cut.signal };
    for await (const event of events(`${url}/chatstream`, request)) {
      if (event.type === "done") return;
      if (event.type === "error") throw new RequestError(500, failure(event));
      hear(event, stream);
      cancelAnimationFrame(frame);
      frame = requestAnimationFrame(draw);
    }
    throw new Error("the stream ended early");
  }

  function hear({ type, content, tool_name, result }, stream) {
    stream.received = true;
    stream.tool = type === "tool_start" ? tool_name : null;
    if (type === "delta") stream.reply += content;
    if (type === "tool_start" && stream.reply) stream.reply = `${stream.reply.trim()}\n\n`;
    const started = type === "tool_end" && tool_name === "start_workflow" && runIn(result);
    if (started) {
      stream.runs.push(started);
      onRun(started);
      polling.wake();
    }
  }

  async function stop() {
    for (const stream of streams.values()) stream.cut.abort();
    await post(`${url}/stop`).catch((error) => composer.say(error.message));
    polling.wake();
  }

  const restart = iconButton("plus", "New chat", () => openChat(agent.slug));
  const header = h("header", picker(agent, agents), restart);
  const parts = [header, transcript.element, runs.element, composer.element];
  const polling = poll(catchUp, 500, 5000);
  const element = h("section.chat", { "aria-label": "Chat" }, parts);
  return { element, wake: polling.wake, say: composer.say };
}

function picker(agent, agents) {
  if (agents.length === 1) return h("h2", agent.name);
  const options = agents.map((each) =>
    h("option", { value: each.slug, selected: each === agent }, each.name),
  );
  const onchange = (event) => openChat(event.target.value, session);
  return h("select", { "aria-label": "Agent", onchange }, options);
}

function failure({ content, error_code, problems }) {
  const cause = reason({ error: content, problems });
  return error_code ? `${cause} ${NEXT_STEPS[error_code] ?? RETRY}` : cause;
}

/** A tool that failed gives plain text in place of JSON. */
const runIn = (result) => /^\{\s*"workflow_id":\s*"(\w+)"/.exec(result)?.[1];
