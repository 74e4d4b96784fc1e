// The page polls, which also works through a restart and on hosts that cannot stream a reply.

import { RequestError } from "./api.js";

/** These statuses concern only the view that asked, so they raise no banner over the page. */
const LOCAL_ERRORS = [400, 404, 409];

/** The polls that are failing: each one's `wake`, and its error. */
const failing = new Map();
let tell = () => {};

/** `listener` is given the errors that are keeping the page out of date, whenever they change. */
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
  let endSleep = () => {};

  function wake() {
    delay = fastest;
    woken = true;
    endSleep();
  }

  function note(error) {
    if (error && !ended.signal.aborted) failing.set(wake, error);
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
      if (error instanceof RequestError) note(!LOCAL_ERRORS.includes(error.status) && error);
      else reportError(error);
    }
  }

  async function loop() {
    while (!ended.signal.aborted) {
      woken = false;
      delay = (await attempt()) ? fastest : Math.min(delay * 1.25, slowest);
      if (woken) continue;
      await new Promise((resolve) => {
        endSleep = resolve;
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
