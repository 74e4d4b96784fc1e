import { fill, h, icon, iconButton, whenChanged } from "./dom.js";
import { Draft } from "./draft.js";
import { LayoutFields, withLabels } from "./layout.js";

const { suffixes, inputBytes } = document.documentElement.dataset;
const LARGEST = Number(inputBytes);
/** A keyboard on the screen has no Shift+Enter, so there Enter makes a new line. */
const touch = matchMedia("(pointer: coarse)");

/** `onSend` is given the message, with a copy of its file, and then the file that was chosen. */
export function Composer({ ready, onSend, onStop, onDrop }) {
  const draft = Draft();
  const text = h("textarea", {
    rows: 1,
    dir: "auto",
    placeholder: "Ask for something…",
    "aria-label": "Message",
    oninput: () => draft.write(text.value),
    onkeydown: (event) => sends(event) && onsubmit(event),
  });
  const chooser = h("input", { type: "file", hidden: true, accept: suffixes, onchange });
  const attached = h("span.attached");
  const inUse = h("span.in-use");
  const problem = h("p.problem", { role: "alert" });
  // Stop never takes the place of Send, where it would get the second half of a double click.
  const stop = h("button", { type: "button", hidden: true }, icon("stop"), "Stop");
  // The second half of a double click would stop a report that was waiting its turn.
  stop.addEventListener("click", (event) => event.detail > 1 || onStop());
  const send = h("button.primary", { "aria-label": "Send" }, icon("send"));
  const attachButton = iconButton("attach", "Attach a file", () => chooser.click());
  const buttons = h("div", attachButton, attached, stop, send);
  const layout = LayoutFields(draft.declare);
  const element = h("form.composer", { onsubmit }, problem, text, layout.element, buttons, chooser);

  function draw(why) {
    const name = draft.file()?.name;
    const remove = iconButton("close", "Remove the file", () => attach());
    if (text.value !== draft.text()) text.value = draft.text();
    fill(attached, name ? h("span.chip", h("span", { title: name }, name), remove) : inUse);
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
    await Promise.all([draft.loaded, ready]);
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
  const drawn = draft.loaded.then((lost) =>
    draw(lost && `The browser did not keep ${lost}. Attach it again.`),
  );
  return {
    element,
    isEmpty: () => !draft.text() && !draft.file(),
    showStop: (shown) => (stop.hidden = !shown),
    showInUse: whenChanged((name) => {
      inUse.title = name ? `Your next message uses ${name}, unless you attach another file.` : "";
      fill(inUse, name && `Using ${name}`);
    }),
    say: (why) => drawn.then(() => fill(problem, why)),
    takeBack(message, why) {
      draft.takeBack(message);
      draw(why);
      text.focus();
    },
  };
}

function sends({ key, shiftKey, ctrlKey, metaKey, isComposing }) {
  return key === "Enter" && !shiftKey && !isComposing && (!touch.matches || ctrlKey || metaKey);
}
