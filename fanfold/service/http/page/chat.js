// A conversation is what the server has stored, then the turns that it is taking, and what is still
// in this browser's outbox. A message keeps one key through all three, and through every retry.

import { events, get, post, reason, RequestError, root } from "./api.js";
import { Composer } from "./composer.js";
import { isListed, openChat, remember } from "./conversations.js";
import { h, iconButton } from "./dom.js";
import { poll } from "./poll.js";
import { Records } from "./records.js";
import { session } from "./session.js";
import { Transcript } from "./transcript.js";

const PAGE = 200;
const HINT = "To work through a list or a document, attach it or drop it on this page.";
const UNANSWERED = "This message has not been answered.";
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
  /** The messages that the server has not stored yet. */
  const outbox = Records(`${session}.${agent.slug}`);
  /** By key, the replies that this tab is receiving. */
  const streams = new Map();
  let history = { messages: [] };
  let limit = PAGE;
  let frame;

  const welcome = h("div.empty", h("h3", agent.name), h("p", agent.description), h("p.hint", HINT));
  const transcript = Transcript(welcome, showEarlier, {
    retry: (key) => send(outbox.all.get(key)),
    edit: (key) => takeBack(outbox.all.get(key)),
    discard,
  });
  const composer = Composer({ onSend: send, onStop: stop, onDrop: reveal });

  function turns() {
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
    return all;
  }

  function draw() {
    const all = turns();
    transcript.draw(all, history.truncated);
    composer.showStop(all.some((turn) => turn.busy));
  }

  async function catchUp() {
    await outbox.loaded;
    history = await get(`${url}/history`, { limit });
    for (const { key } of history.messages) {
      outbox.remove(key);
      streams.delete(key);
    }
    if (history.messages.length && !isListed(agent.slug))
      remember(agent.slug, history.messages[0].text);
    draw();
    return history.pending?.some((message) => "reply" in message);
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

  async function send({ key, text, upload, layout }, chosen) {
    const stream = { reply: "", runs: [], busy: true, cut: new AbortController() };
    outbox.remove(key);
    const message = { key, text, upload, layout, created: Date.now(), after: turns().at(-1)?.id };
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

  async function receive({ key, text, upload, layout = {} }, stream) {
    const body = new FormData();
    body.set("prompt", text);
    if (upload) body.set("file", upload);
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
    stream.tool = type === "tool_start" ? tool_name : null;
    if (type === "delta") stream.reply += content;
    if (type === "tool_start" && stream.reply) stream.reply = `${stream.reply.trim()}\n\n`;
    const started = type === "tool_end" && tool_name === "start_workflow" && runIn(result);
    if (started) {
      stream.runs.push(started);
      onRun(started);
    }
  }

  async function stop() {
    for (const stream of streams.values()) stream.cut.abort();
    await post(`${url}/stop`).catch((error) => composer.say(error.message));
    polling.wake();
  }

  const restart = iconButton("plus", "New chat", () => openChat(agent.slug));
  const header = h("header", picker(agent, agents), restart);
  const parts = [header, transcript.element, composer.element];
  const polling = poll(catchUp, 500, 5000);
  return { element: h("section.chat", { "aria-label": "Chat" }, parts), wake: polling.wake };
}

function picker(agent, agents) {
  if (agents.length === 1) return h("h2", agent.name);
  const options = agents.map((each) =>
    h("option", { value: each.slug, selected: each === agent }, each.name),
  );
  const onchange = (event) => openChat(event.target.value, session);
  return h("select", { "aria-label": "Agent", onchange }, options);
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

function failure({ content, error_code, problems }) {
  const cause = reason({ error: content, problems });
  return error_code ? `${cause} ${NEXT_STEPS[error_code] ?? RETRY}` : cause;
}

/** A tool that failed gives plain text in place of JSON. */
const runIn = (result) => /^\{\s*"workflow_id":\s*"(\w+)"/.exec(result)?.[1];
