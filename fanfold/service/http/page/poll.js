// The page polls, which also works through a restart and on hosts that cannot stream a reply.

import { Refusal } from "./api.js";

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

  async function loop() {
    while (!ended.signal.aborted) {
      woken = false;
      const busy = await step().catch((error) => {
        if (!(error instanceof Refusal)) reportError(error);
      });
      delay = busy ? fastest : Math.min(delay * 1.25, slowest);
      if (woken) continue;
      await new Promise((resolve) => {
        rouse = resolve;
        if (!document.hidden) setTimeout(resolve, delay);
      });
    }
  }

  document.addEventListener("visibilitychange", wake, { signal: ended.signal });
  loop();
  return { wake, stop: () => ended.abort() };
}
