import { events, get, newSession, Refusal, root } from "./api.js";
import { fill, h, icon, iconButton } from "./dom.js";
import { badge } from "./format.js";
import { markdown } from "./markdown.js";
import { link } from "./place.js";
import { poll } from "./poll.js";

const HINT = "To work through a list, attach it as JSON, JSON Lines or CSV.";
const LOST = "The connection was lost. If the turn went on, its reply will appear here.";

/** `onRun` is given the id of each run that a turn starts. */
export function Chat(agent, picker, onRun) {
  const url = `${root}/agents/${agent.slug}`;
  const log = h("div.messages", { role: "log", "aria-label": "Conversation", tabindex: 0 });
  const problem = h("p.problem", { role: "alert" });
  const welcome = h("div.empty", h("h3", agent.name), h("p", agent.description), h("p.hint", HINT));
  const composer = Composer(send);
  let shown = [];
  let turns = 0;
  let talking = false;

  /** Follow the end of the conversation, unless the reader has scrolled away from it. */
  function following(change) {
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 80;
    change();
    if (atEnd) log.scrollTop = log.scrollHeight;
  }

  function show(messages) {
    shown = messages;
    following(() => fill(log, shown.length ? shown.map((each) => each.element) : welcome));
  }

  async function catchUp() {
    const began = turns;
    const { messages } = await get(`${url}/history`);
    if (talking || began !== turns) return false;
    const spare = [...shown];
    show(
      messages.map((message) => {
        const at = spare.findIndex(
          (each) => each.role === message.role && each.text === message.text,
        );
        return at < 0 ? { ...message, element: bubble(message) } : spare.splice(at, 1)[0];
      }),
    );
    return false;
  }

  async function send(prompt, file) {
    const asked = {
      role: "user",
      text: prompt,
      element: bubble({ role: "user", text: prompt, file }),
    };
    const reply = Reply(following, onRun);
    const body = new FormData();
    body.set("prompt", prompt);
    if (file) body.set("file", file);
    const before = shown;
    talking = true;
    fill(problem);
    show([...before, asked, reply]);
    log.scrollTop = log.scrollHeight;
    try {
      for await (const event of events(`${url}/chatstream`, { method: "POST", body })) {
        if (event.type === "error") throw new Refusal(500, event.content);
        if (event.type === "done") return true;
        reply.hear(event);
      }
      throw new Error("the stream ended early");
    } catch (error) {
      fill(problem, error instanceof Refusal ? error.message : LOST);
      show(before);
      return false;
    } finally {
      reply.element.removeAttribute("aria-busy");
      talking = false;
      turns++;
      history.wake();
    }
  }

  const restart = iconButton("plus", "New chat", () => {
    if (
      shown.length &&
      !confirm("Leave this chat? Its runs go on, but only the operator will see them.")
    )
      return;
    newSession();
    location.hash = "";
    location.reload();
  });
  const header = h("header", picker ?? h("h2", agent.name), restart);
  const element = h("section.chat", { "aria-label": "Chat" }, header, log, problem, composer);
  const history = poll(catchUp, 500, 10_000);
  return { element, ...history };
}

function bubble({ role, text, notification, file }) {
  if (notification) {
    const field = (name) => new RegExp(`<${name}>(.*?)</`).exec(text)?.[1] ?? "";
    const run = field("workflow-id");
    const partial = field("status") === "Completed" && / failed/.test(field("summary"));
    const state = partial ? "partial" : field("status").toLowerCase();
    return h(
      "a.notification",
      { href: link({ run }), title: field("summary") },
      `Run ${run.slice(0, 8)}`,
      badge(state),
    );
  }
  if (role === "assistant") return h("div.message.assistant", markdown(text));
  return h(
    "div.message.user",
    { dir: "auto" },
    text,
    file && h("span.chip", icon("attach"), file.name),
  );
}

function Reply(following, onRun) {
  const calls = h("div.calls");
  const words = h("div");
  const element = h("div.message.assistant", { "aria-busy": true }, calls, words);
  const reply = { role: "assistant", text: "", element, hear };
  let frame;

  function hear(event) {
    if (event.type === "delta") {
      reply.text += event.content;
      cancelAnimationFrame(frame);
      frame = requestAnimationFrame(() => following(() => fill(words, markdown(reply.text))));
    } else if (event.type === "tool_start") {
      if (reply.text) reply.text += "\n\n";
      following(() => calls.append(h("span.chip", icon("tool"), event.tool_name)));
    } else if (event.type === "tool_end" && event.tool_name === "start_workflow") {
      const { workflow_id } = JSON.parse(event.result);
      if (workflow_id) onRun(workflow_id);
    }
  }
  return reply;
}

/** `send` resolves to false if the turn failed, and the draft then comes back. */
function Composer(send) {
  const text = h("textarea", {
    rows: 1,
    dir: "auto",
    placeholder: "Ask for something…",
    "aria-label": "Message",
  });
  const chooser = h("input", {
    type: "file",
    hidden: true,
    accept: ".json,.jsonl,.ndjson,.csv,.tsv,.yaml,.yml",
  });
  const attached = h("span.attached");
  const button = h("button.primary", { "aria-label": "Send" }, icon("send"));
  const attachButton = iconButton("attach", "Attach JSON, JSON Lines or CSV", () =>
    chooser.click(),
  );
  const form = h(
    "form.composer",
    { onsubmit },
    text,
    h("div", attachButton, attached, button),
    chooser,
  );
  let file;

  function attach(chosen) {
    file = chosen;
    fill(
      attached,
      file &&
        h(
          "span.chip",
          file.name,
          iconButton("close", "Remove the file", () => attach()),
        ),
    );
  }

  async function onsubmit(event) {
    event.preventDefault();
    const draft = [text.value.trim(), file];
    if (!draft[0] || button.disabled) return;
    button.disabled = true;
    form.reset();
    attach();
    if (!(await send(...draft)) && !text.value) {
      text.value = draft[0];
      attach(draft[1]);
    }
    button.disabled = false;
  }

  chooser.addEventListener("change", () => attach(chooser.files[0]));
  form.addEventListener("dragover", (event) => event.preventDefault());
  form.addEventListener("drop", (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    attach(event.dataTransfer.files[0]);
  });
  text.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) onsubmit(event);
  });
  return form;
}
