import { agent, base, connection, get, keepKey, root } from "./api.js";
import { Chat } from "./chat.js";
import { fill, h, iconButton } from "./dom.js";
import { link, place } from "./place.js";
import { Run } from "./run.js";
import { Runs, SetAside } from "./runs.js";

const brand = () =>
  h("a.brand", { href: "#" }, h("img", { src: `${root}/console/logo.svg`, alt: "" }), "Fanfold");

/** Take a key out of the address, where it would be bookmarked and shared. */
function takeKey() {
  const { key = new URLSearchParams(location.search).get("code"), ...rest } = place();
  if (!key) return false;
  keepKey(key);
  history.replaceState(null, "", location.pathname + link(rest));
  return true;
}

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem("fanfold.theme") ?? "";
  for (const canvas of document.querySelectorAll("canvas"))
    canvas.dispatchEvent(new Event("themechange"));
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  if ((localStorage.getItem("fanfold.theme") ?? system) !== system)
    localStorage.removeItem("fanfold.theme");
  else localStorage.setItem("fanfold.theme", system === "dark" ? "light" : "dark");
  applyTheme();
}

function askForKey(refusal) {
  const key = h("input", {
    type: "password",
    required: true,
    pattern: "[ -~]+",
    autocomplete: "off",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    keepKey(key.value.trim());
    start(true);
  };
  const help = h(
    "p.hint",
    "Open the link that ",
    h("code", "fanfold serve"),
    " printed, or enter a key.",
  );
  const parts = [brand(), help, h("label", "Key", key), h("p.problem", { role: "alert" }, refusal)];
  fill(document.body, h("form.entry", { onsubmit }, parts, h("button.primary", "Open")));
  key.focus();
}

function show(me) {
  const stage = h("main");
  const offline = h("p.offline", { role: "status" });
  const runs = Runs(() => {
    chat?.wake();
    run?.wake();
  });
  let chat;
  let run;

  function talkTo(slug) {
    const options = me.agents.map((each) =>
      h("option", { value: each.slug, selected: each.slug === slug }, each.name),
    );
    const onchange = (event) => talkTo(event.target.value);
    const picker =
      options.length > 1 ? h("select", { "aria-label": "Agent", onchange }, options) : null;
    chat?.stop();
    chat = Chat(
      me.agents.find((each) => each.slug === slug),
      picker,
      (id) => {
        location.hash = link({ run: id });
        runs.wake();
      },
    );
    route();
  }

  function route() {
    const { run: id } = place();
    if (id !== run?.id) {
      run?.stop();
      run = id ? Run(id, me.admin, runs.wake) : null;
    }
    run?.draw();
    fill(stage, chat?.element, run?.element, !chat && !run && nothing);
  }

  const nothing = h(
    "div.empty",
    h("h3", "Every run is listed here"),
    h("p", "Pick one, or start one with ", h("code", "fanfold run"), "."),
  );
  const header = h(
    "header",
    brand(),
    me.agents.length > 0 &&
      iconButton("chat", "Show or hide the chat", () => stage.classList.toggle("no-chat")),
    iconButton("theme", "Switch between light and dark", switchTheme),
  );
  const heading = h("h2.label", me.admin ? "All runs" : "Your runs");
  fill(
    document.body,
    h("aside", header, heading, runs.element, me.admin && !agent && SetAside(), offline),
    stage,
  );
  connection.addEventListener("offline", () => (offline.textContent ||= "Reconnecting…"));
  connection.addEventListener("online", () => fill(offline));
  addEventListener("hashchange", route);
  if (me.agents.length)
    talkTo((me.agents.find((each) => each.slug === "main") ?? me.agents[0]).slug);
  else route();
}

function start(tried) {
  get(`${base}/me`).then(show, (error) =>
    askForKey((tried || error.status !== 401) && error.message),
  );
}

addEventListener("hashchange", () => takeKey() && location.reload());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", applyTheme);
applyTheme();
start(takeKey());
