// The page polls, which also works through a restart and on hosts that cannot stream a reply.

import { Refusal } from "./api.js";

/** These refuse what one view asked for. That view says so, and the rest of the page is current. */
const VIEWS_OWN = [400, 404, 409];

/** The polls that are failing: each one's `wake`, and its refusal. */
const failing = new Map();
let tell = () => {};

/** `listener` is given the refusals that are keeping the page out of date, whenever they change. */
export function onTrouble(listener) {
  tell = () => listener([...failing.values()]);
}

export function retryFailing() {
  for (const wake of failing.keys()) wake();
}

/** Repeat `step`: every `fastest` ms while it returns true, else slowing to `slowest`. */
export function poll(step, fastest, slowest) {
  const ended = new AbortController();
  let delay = fastest;
  let woken = false;
  let rouse = () => {};

  function wake() {
    delay = fastest;
    woken = true;
    rouse();
  }

  function note(refusal) {
    if (refusal && !ended.signal.aborted) failing.set(wake, refusal);
    else if (failing.delete(wake)) retryFailing();
    else return;
    tell();
  }

  async function attempt() {
    try {
      const busy = await step();
      note();
      return busy;
    } catch (error) {
      if (error instanceof Refusal) note(!VIEWS_OWN.includes(error.status) && error);
      else reportError(error);
    }
  }

  async function loop() {
    while (!ended.signal.aborted) {
      woken = false;
      delay = (await attempt()) ? fastest : Math.min(delay * 1.25, slowest);
      if (woken) continue;
      await new Promise((resolve) => {
        rouse = resolve;
        if (!document.hidden) setTimeout(resolve, delay);
      });
    }
  }

  function stop() {
    ended.abort();
    note();
  }

  document.addEventListener("visibilitychange", wake, { signal: ended.signal });
  loop();
  return { wake, stop };
}
