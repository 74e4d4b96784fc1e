import { followAddress, goToChatOf } from "./address.js";
import { agent, base, get } from "./api.js";
import { Chat } from "./chat.js";
import { Conversations, currentAgent, isListed, remember } from "./conversations.js";
import { fill, h, iconButton, whenChanged } from "./dom.js";
import { brand, Entry, takeKey } from "./entry.js";
import { Jobs } from "./jobs.js";
import { key } from "./keys.js";
import { onePane, Panes } from "./panes.js";
import { link, place } from "./place.js";
import { onTrouble, poll, retryFailing } from "./poll.js";
import { Run } from "./run.js";
import { Runs } from "./runs.js";
import { SetAside } from "./set-aside.js";
import { signOut } from "./sign-out.js";
import { switchTheme } from "./theme.js";

const UNKNOWN_CHAT = "That address is of a chat that this browser does not have.";
const banner = h("p.banner", { role: "status" });
const entry = Entry(admit);
let profile;

const drawBanner = whenChanged((cause, locked) => {
  const enter = h("button", { onclick: () => entry.ask(cause) }, "Enter a key");
  const stale = profile && " What you see may be out of date.";
  fill(banner, cause && [h("strong", cause), stale, locked && enter]);
});

const askForKey = whenChanged((cause) => (cause ? entry.ask(cause) : entry.close()));

function showTrouble(errors) {
  const locked = errors.find((error) => error.wantsKey);
  const first = locked ?? errors[0];
  drawBanner(
    first && (first.status ? first.message : "Reconnecting…"),
    [401, 403].includes(first?.status),
  );
  askForKey(locked?.message);
}

function admit(me) {
  if (!profile) show((profile = me));
  else if (me.admin !== profile.admin) location.reload();
  retryFailing();
}

function show(me) {
  const stage = h("main");
  const talkingTo = currentAgent(me.agents);
  const panes = Panes(Boolean(talkingTo), talkingTo && isListed(talkingTo.slug));
  const reveal = () => panes.show("chat");
  const runs = Runs(() => {
    chat?.wake();
    run?.wake();
  });
  const chat = talkingTo && Chat(talkingTo, me.agents, { onRun, reveal });
  let run, started;

  function onRun(id) {
    started = id;
    // Opening another run would throw away an answer that is half written.
    if (!run?.isBeingAnswered()) location.hash = link({ run: id });
    runs.wake();
  }

  function route() {
    const { run: id } = place();
    if (id !== run?.id) {
      run?.stop();
      run = id ? Run(id, me.admin, runs.wake) : null;
      if (id) goToChatOf(id, me.agents);
      if (id && id !== started && onePane.matches) panes.show("run");
      started = null;
    }
    run?.draw();
    panes.hasRun(Boolean(run));
    fill(stage, chat?.element, run?.element, !chat && !run && nothing);
  }

  const nothing = h(
    "div.empty",
    h("h3", "Every run is listed here"),
    h("p", "Pick one, or start one with ", h("code", "fanfold run"), "."),
  );
  const unfold = iconButton("menu", "Show chats and runs", panes.toggleChat);
  const toggle = iconButton("chat", "Show or hide the chat", panes.toggleChat);
  unfold.classList.add("unfold");
  toggle.classList.add("toggle");
  const header = h(
    "header",
    brand(),
    chat && [unfold, toggle],
    iconButton("theme", "Switch between light and dark", switchTheme),
    key() && iconButton("leave", "Sign out", signOut),
  );
  const aside = h(
    "aside",
    header,
    chat && Conversations(me.agents, talkingTo, reveal),
    // A run is reached through its chat, so a chat that has only a job's run is listed too.
    Jobs((name) => chat && remember(talkingTo.slug, name)),
    h("h2.label", me.admin ? "All runs" : "This chat's runs"),
    runs.element,
    me.admin && !agent && SetAside(),
  );
  banner.after(h("div.shell", aside, stage, panes.element));
  if (chat) followAddress(me.agents, talkingTo, () => chat.say(UNKNOWN_CHAT));
  addEventListener("hashchange", route);
  route();
}

addEventListener("hashchange", () => takeKey() && location.reload());
takeKey();
fill(document.body, banner);
onTrouble(showTrouble);
const starting = poll(
  async () => {
    const me = await get(`${base}/me`);
    starting.stop();
    admit(me);
  },
  1000,
  10_000,
);
