import { fill, h, icon, iconButton } from "./dom.js";
import { Draft } from "./draft.js";
import { LayoutFields, withLabels } from "./layout.js";

const TYPES = [
  ".json,.jsonl,.ndjson,.yaml,.yml,.txt,.md,.pdf,.docx,.pptx,.html,.htm,.eml",
  ".csv,.tsv,.xlsx,.xlsm,.xlsb,.xls,.ods,.parquet",
].join();
const LARGEST = Number(document.documentElement.dataset.inputBytes);

/** `onSend` is given the message, with a copy of its file, and then the file that was chosen. */
export function Composer({ onSend, onStop, onDrop }) {
  const draft = Draft();
  const text = h("textarea", {
    rows: 1,
    dir: "auto",
    placeholder: "Ask for something…",
    "aria-label": "Message",
    oninput: () => draft.write(text.value),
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
  const layout = LayoutFields(draft.declare);
  const element = h("form.composer", { onsubmit }, problem, text, layout.element, buttons, chooser);

  function draw(why) {
    const name = draft.file()?.name;
    const remove = iconButton("close", "Remove the file", () => attach());
    if (text.value !== draft.text()) text.value = draft.text();
    fill(attached, name && h("span.chip", h("span", { title: name }, name), remove));
    layout.draw(name, draft.layout(), why || "");
    fill(problem, why && withLabels(why));
  }

  function attach(file, why) {
    draft.attach(file);
    draw(why);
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
    await draft.loaded;
    const chosen = draft.file();
    if (send.disabled || !(chosen || draft.text().trim())) return;
    let upload;
    try {
      send.disabled = true;
      // A browser refuses to read a file that was saved again after it was chosen.
      upload = chosen && new File([await chosen.arrayBuffer()], chosen.name);
    } catch {
      return attach(undefined, `${chosen.name} has changed or cannot be read. Attach it again.`);
    } finally {
      send.disabled = false;
    }
    const message = draft.take();
    draw();
    onSend({ ...message, upload }, chosen);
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

  draw();
  draft.loaded.then((lost) => draw(lost && `The browser did not keep ${lost}. Attach it again.`));
  return {
    element,
    isEmpty: () => !draft.text() && !draft.file(),
    showStop: (shown) => (stop.hidden = !shown),
    say: (why) => fill(problem, why),
    takeBack(message, why) {
      draft.takeBack(message);
      draw(why);
      text.focus();
    },
  };
}
