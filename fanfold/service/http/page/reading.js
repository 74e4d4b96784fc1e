// Buttons that go beside an answer or a table.

import { dialog, fill, h, icon, iconButton } from "./dom.js";

/** `getText` may be async. */
export function copyButton(getText) {
  const button = iconButton("copy", "Copy", async () => {
    try {
      await copy(await getText(), button);
      show("check", "Copied");
    } catch {
      show("close", "Not copied. Select the text, and copy it yourself.");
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
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A page on plain HTTP, as on an office network, has no `navigator.clipboard`.
  const area = h("textarea", text);
  button.after(area);
  area.select();
  const copied = document.execCommand("copy");
  area.remove();
  button.focus();
  if (!copied) throw new Error("the browser refused to copy");
}

/** Opens what `render` returns in a dialog as wide as the window. */
export function wideButton(title, render) {
  return iconButton("wide", "Open wide", () => {
    const wide = dialog("dialog.wide", title, h("div", { tabindex: 0, autofocus: true }, render()));
    wide.addEventListener("close", () => wide.remove());
    document.body.append(wide);
    wide.showModal();
  });
}
