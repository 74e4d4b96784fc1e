import { fill, h, icon, iconButton } from "./dom.js";
import { session } from "./session.js";

const TYPES = ".json,.jsonl,.ndjson,.csv,.tsv,.yaml,.yml,.txt,.md,.pdf,.xlsx,.parquet";
const LARGEST = Number(document.documentElement.dataset.inputBytes);
const DRAFT = `fanfold.draft.${session}`;

/** `onSend` is given the text, a copy of the file, and the file as it was chosen. */
export function Composer({ onSend, onStop, onDrop }) {
  const text = h("textarea", {
    rows: 1,
    dir: "auto",
    placeholder: "Ask for something…",
    "aria-label": "Message",
    oninput: () => write(text.value),
    onkeydown: (event) =>
      event.key === "Enter" && !event.shiftKey && !event.isComposing && onsubmit(event),
  });
  const chooser = h("input", { type: "file", hidden: true, accept: TYPES, onchange });
  const attached = h("span.attached");
  const problem = h("p.problem", { role: "alert" });
  // Stop never takes the place of Send, where it would get the second half of a double click.
  const stop = h("button", { type: "button", hidden: true, onclick: onStop }, icon("stop"), "Stop");
  const send = h("button.primary", { "aria-label": "Send" }, icon("send"));
  const attachButton = iconButton("attach", "Attach a file", () => chooser.click());
  const buttons = h("div", attachButton, attached, stop, send);
  const element = h("form.composer", { onsubmit }, problem, text, buttons, chooser);
  let file;

  function write(words) {
    if (text.value !== words) text.value = words;
    sessionStorage.setItem(DRAFT, words.slice(0, 100_000));
  }

  function attach(chosen, why) {
    file = chosen;
    const remove = iconButton("close", "Remove the file", () => attach());
    fill(attached, file && h("span.chip", h("span", { title: file.name }, file.name), remove));
    fill(problem, why);
  }

  function choose([chosen, ...more]) {
    const most = `${LARGEST / 2 ** 20} MB`;
    if (more.length) fill(problem, "A message takes one file. Join them, or send them one by one.");
    else if (chosen.size > LARGEST) fill(problem, `${chosen.name} is over ${most}. Split it up.`);
    else attach(chosen);
    text.focus();
  }

  function onchange() {
    if (chooser.files.length) choose(chooser.files);
    // Otherwise choosing the same file again would not count as a change.
    chooser.value = "";
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (send.disabled || !(file || text.value.trim())) return;
    const chosen = file;
    let copy;
    try {
      send.disabled = true;
      // A browser refuses to read a file that was saved again after it was chosen.
      copy = chosen && new File([await chosen.arrayBuffer()], chosen.name);
    } catch {
      return attach(null, `${chosen.name} has changed or cannot be read. Attach it again.`);
    } finally {
      send.disabled = false;
    }
    const words = text.value.trim() || `I have attached ${chosen.name}.`;
    write("");
    attach();
    onSend(words, copy, chosen);
  }

  for (const type of ["dragover", "dragleave", "drop"])
    addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dropping", type === "dragover");
      if (type !== "drop" || !event.dataTransfer.files.length) return;
      onDrop();
      choose(event.dataTransfer.files);
    });

  write(sessionStorage.getItem(DRAFT) ?? "");
  return {
    element,
    isEmpty: () => !text.value && !file,
    showStop: (shown) => (stop.hidden = !shown),
    say: (why) => fill(problem, why),
    /** Give a message back to be edited. What has been typed since is kept below it. */
    restore(words, chosen, why) {
      write([words, text.value].filter(Boolean).join("\n\n"));
      attach(chosen ?? file, why);
      text.focus();
    },
  };
}
