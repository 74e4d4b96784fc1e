// Which of the lists, the chat and the run are in view. shell.css has room for all three on a wide
// screen, for two on a laptop, and for one on a phone.

import { h, icon } from "./dom.js";

const roomForAll = matchMedia("(width >= 1440px)");
export const onePane = matchMedia("(width < 1000px)");
const PANES = { lists: "Chats and runs", chat: "Chat", run: "Run" };
const ICONS = { lists: "menu", chat: "chat", run: "graph" };

export function Panes(hasChat, hasMessages) {
  const { classList, dataset } = document.body;
  const buttons = Object.fromEntries(
    Object.entries(PANES).map(([pane, label]) => [
      pane,
      h("button.quiet", { onclick: () => show(pane) }, icon(ICONS[pane]), label),
    ]),
  );
  const home = hasChat ? "chat" : "lists";
  buttons.chat.hidden = !hasChat;
  if (!hasChat) buttons.lists.lastChild.data = "Runs";

  function show(pane) {
    dataset.pane = pane;
    if (pane !== "run") classList.toggle("no-chat", pane === "lists");
    for (const [name, button] of Object.entries(buttons))
      button.ariaCurrent = name === pane ? "page" : null;
  }

  function hasRun(open) {
    buttons.run.hidden = !open;
    // Someone who follows a link to a run needs the other runs more than a chat with nothing in it.
    if (!dataset.pane && !hasMessages && !roomForAll.matches) classList.add("no-chat");
    if (!open) classList.remove("no-chat");
    if (!dataset.pane || (!open && dataset.pane === "run")) show(open ? "run" : home);
  }

  // A click brings a run into view, but a run that the agent starts never hides the chat.
  addEventListener("click", ({ target }) => {
    if (!target.closest(":is(aside, .chat) a[href^='#run=']")) return;
    if (!roomForAll.matches) show(target.closest("aside") ? "lists" : "chat");
    show("run");
  });

  const element = h("nav.switch", { "aria-label": "Panes" }, Object.values(buttons));
  return { element, show, hasRun, toggleChat: () => classList.toggle("no-chat") };
}
