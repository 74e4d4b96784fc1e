// Buttons that go beside an answer or a table.

import { dialog, fill, h, icon, iconButton } from "./dom.js";

/** `getText` may be async. */
export function copyButton(getText) {
  const button = iconButton("copy", "Copy", async () => {
    show("wait", "Copying…");
    try {
      await copy(Promise.resolve(getText()), button);
      show("check", "Copied");
    } catch {
      show("close", "Not copied. Download the text, or select it and copy it yourself.");
    }
    setTimeout(show, 2000, "copy", "Copy");
  });
  function show(name, label) {
    fill(button, icon(name));
    button.title = button.ariaLabel = label;
  }
  return button;
}

async function copy(text, button) {
  if (navigator.clipboard) {
    // Safari takes a write only during the click, so it is given the promise of the text.
    const blob = text.then((all) => new Blob([all], { type: "text/plain" }));
    const item = new ClipboardItem({ "text/plain": blob });
    return Promise.all([blob, navigator.clipboard.write([item])]);
  }
  // A page on plain HTTP, as on an office network, has no `navigator.clipboard`.
  const area = h("textarea", await text);
  button.after(area);
  area.select();
  const copied = document.execCommand("copy");
  area.remove();
  button.focus();
  if (!copied) throw new Error("the browser refused to copy");
}

/** Opens the content in a dialog as wide as the window. */
export function openWide(title, content) {
  const wide = dialog("dialog.wide", title, h("div", { tabindex: 0, autofocus: true }, content));
  // A link within the page leads to something behind the dialog, so the dialog must close.
  wide.addEventListener("click", ({ target }) => target.matches("a[href^='#']") && wide.close());
  wide.addEventListener("close", () => wide.remove());
  document.body.append(wide);
  wide.showModal();
}

export function wideButton(title, render) {
  return iconButton("wide", "Open wide", () => openWide(title, render()));
}
