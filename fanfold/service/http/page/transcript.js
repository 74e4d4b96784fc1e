// The turns of a conversation, and where the reader is among them.

import { fill, h, keyed } from "./dom.js";
import { Turn } from "./turn.js";

/** Pixels within which the reader counts as being at the end. */
const NEAR = 60;

export function Transcript(welcome, onEarlier, actions) {
  const earlier = h("button.earlier", { onclick: onEarlier }, "Show earlier messages");
  const element = h("div.messages", { role: "log", "aria-label": "Conversation", tabindex: 0 });
  const viewsOf = keyed(
    (turn) => turn.id,
    (turn) => Turn(turn, actions),
  );
  let views = [];
  let following = true;
  let lastTop = 0;

  const end = () => element.scrollHeight - element.clientHeight;
  const atEnd = () => end() - element.scrollTop < NEAR;

  /** Go to the end, but never past the start of an answer that the reader has yet to reach. */
  function follow() {
    if (!following || !element.clientHeight) return;
    const answer = views.at(-1)?.answer;
    const ahead = answer?.isConnected && element.scrollTop <= answer.offsetTop - NEAR + 1;
    element.scrollTop = ahead ? answer.offsetTop - NEAR : end();
    following = atEnd();
  }

  function draw(turns, truncated) {
    const [first] = views;
    const offset = first && first.element.offsetTop - element.scrollTop;
    views = viewsOf(turns);
    views.forEach((view, i) => view.draw(turns[i]));
    fill(element, truncated && earlier, views.length ? views.map((view) => view.element) : welcome);
    // Earlier messages appear above the reader, who stays in place.
    if (views.indexOf(first) > 0) element.scrollTop = first.element.offsetTop - offset;
    follow();
  }

  function onScroll() {
    if (!element.clientHeight) return;
    // Any scroll upward stops the following, or a streaming reply would pull the reader back down.
    if (element.scrollTop < lastTop) following = end() - element.scrollTop < 2;
    else following ||= atEnd();
    lastTop = element.scrollTop;
  }

  element.addEventListener("scroll", onScroll);
  new ResizeObserver(follow).observe(element);
  return { element, draw, followAgain: () => (following = true) };
}
