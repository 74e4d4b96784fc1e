// The dialog that starts a known plan on a file.

import { postForm, sentence } from "./api.js";
import { dialog, fill, h } from "./dom.js";
import { LayoutFields, withLabels } from "./layout.js";
import { link } from "./place.js";
import { randomId } from "./session.js";

/** It posts the file to `url`, and opens the new run. `more` goes below the form. */
export function askForFile(title, url, { more, onRun }) {
  const accept = document.documentElement.dataset.suffixes;
  const chooser = h("input", { type: "file", required: true, accept, onchange: () => choose({}) });
  const layout = LayoutFields((fields) => ([options, key] = [fields, randomId()]));
  const problem = h("p.problem", { role: "alert" });
  const start = h("button.primary", "Run");
  const line = h("div.line", h("label", "New file", chooser), start);
  const form = h("form", { onsubmit }, line, layout.element, problem);
  const box = dialog("dialog.again", title, h("div", form, more));
  let options, key;

  /** The key stays until the choice changes, so that a second try starts no second run. */
  function choose(fields) {
    [options, key] = [fields, randomId()];
    layout.draw(chooser.files[0]?.name, options);
    fill(problem);
  }

  async function onsubmit(event) {
    event.preventDefault();
    const [file] = chooser.files;
    start.disabled = true;
    try {
      const { workflow_id: run, notes } = await postForm(url, { ...options, file }, key);
      location.hash = link({ run });
      onRun?.();
      if (notes.length) showNotes(file.name, notes);
      else box.close();
    } catch (error) {
      layout.draw(file.name, options, error.message);
      fill(problem, withLabels(error.message));
    } finally {
      start.disabled = false;
    }
  }

  function showNotes(name, notes) {
    const done = h("button.primary", { onclick: () => box.close() }, "See the run");
    const read = notes.map((note) => h("p.hint", { dir: "auto" }, sentence(note)));
    fill(form.parentElement, h("div", h("p", `It has started on ${name}.`), read, done));
    done.focus();
  }

  choose({});
  box.addEventListener("close", () => box.remove());
  document.body.append(box);
  box.showModal();
}
