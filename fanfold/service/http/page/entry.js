// Asking for a key.

import { base, get, root } from "./api.js";
import { fill, h } from "./dom.js";
import { keepKey, key } from "./keys.js";
import { link, place } from "./place.js";

export const brand = () =>
  h("a.brand", { href: "#" }, h("img", { src: `${root}/console/logo.svg`, alt: "" }), "Fanfold");

/** Take a key out of the address, where it would be bookmarked and shared. */
export function takeKey() {
  const { key = new URLSearchParams(location.search).get("code"), ...rest } = place();
  if (!key) return false;
  keepKey(key);
  history.replaceState(null, "", location.pathname + link(rest));
  return true;
}

/** A form over the page. It calls `onAdmitted` with the caller's profile once a key works. */
export function Entry(onAdmitted) {
  const input = h("input", {
    type: "password",
    required: true,
    pattern: "[ -~]+",
    autocomplete: "off",
    autofocus: true,
  });
  const problem = h("p.problem", { role: "alert" });
  const help = [
    ["Open the link that ", h("code", "fanfold serve"), " printed, or enter a key. "],
    "This browser keeps it until you sign out.",
  ];
  const parts = [brand(), h("p.hint", help), h("label", "Key", input), problem];
  const form = h("form.entry", { onsubmit }, parts, h("button.primary", "Open"));
  const dialog = h(
    "dialog",
    { "aria-label": "Sign in", onclose: () => dialog.open || dialog.remove() },
    form,
  );

  function onsubmit(event) {
    event.preventDefault();
    keepKey(input.value.trim());
    get(`${base}/me`).then(
      (me) => {
        dialog.close();
        onAdmitted(me);
      },
      (error) => fill(problem, error.message),
    );
  }

  function ask(cause) {
    if (dialog.open) return;
    form.reset();
    fill(problem, key() && cause);
    document.body.append(dialog);
    dialog.showModal();
  }

  return { ask, close: () => dialog.close() };
}
