import { base, get, root } from "./api.js";
import { fill, h, keyed, whenChanged } from "./dom.js";
import { ago, bar, count, done, seconds, stateOf, titleOf } from "./format.js";
import { link, place } from "./place.js";
import { poll } from "./poll.js";

const PAGE = 25;

/** The list of runs. `onChange` is called when one appears, stops or resumes. */
export function Runs(onChange) {
  const list = h("div");
  const older = h("button.quiet.older", { hidden: true, onclick: showOlder }, "Show older runs");
  const rowsOf = keyed((run) => run.workflow_id, Row);
  const tell = whenChanged(onChange);
  let runs = [];
  let pages = 1;

  function showOlder() {
    pages++;
    polling.wake();
  }

  function draw() {
    const rows = rowsOf(runs);
    rows.forEach((row, i) =>
      row.draw(runs[i], runs[i].workflow_id === place().run, ago(seconds(runs[i].created_time))),
    );
    fill(list, rows.length ? rows.map((row) => row.element) : h("p.hint", "No runs yet."));
  }

  async function refresh() {
    const found = [];
    let page = {};
    for (let i = 0; i < pages && page.next !== null; i++) {
      page = await get(`${base}/runs`, { limit: PAGE, ...(page.next && { before: page.next }) });
      found.push(...page.runs);
    }
    runs = found;
    older.hidden = page.next === null;
    draw();
    tell(runs.map((run) => [run.workflow_id, run.last_updated_time]));
    return runs.some((run) => stateOf(run) === "running");
  }

  addEventListener("hashchange", draw);
  const polling = poll(refresh, 1000, 4000);
  return { element: h("nav.runs", { "aria-label": "Runs" }, list, older), ...polling };
}

function Row({ workflow_id }) {
  const element = h("a.row", { href: link({ run: workflow_id }) });
  const draw = whenChanged((run, current, when) => {
    const state = stateOf(run);
    element.ariaCurrent = current ? "page" : null;
    fill(
      element,
      h(
        "span.line",
        h("i.dot", { "data-state": state }),
        h("strong", titleOf(run)),
        h("small", when),
      ),
      h(
        "span.line",
        h("small", state === "waiting" ? "needs an answer" : state),
        h("small", `${count(done(run.counts))}/${count(run.counts.total)}`),
      ),
      state === "running" && bar(run.counts),
    );
  });
  return { element, draw };
}

/** For the admin: shown only while there are messages that a trigger gave up on. */
export function SetAside() {
  const summary = h("summary");
  const list = h("div");
  const element = h("details.set-aside", { hidden: true }, summary, list);
  const draw = whenChanged((messages) => {
    element.hidden = !messages.length;
    fill(summary, `${count(messages.length)} set aside`);
    fill(
      list,
      messages.slice(0, PAGE).map((message) => h("pre", JSON.stringify(message, null, 1))),
    );
  });
  poll(async () => draw((await get(`${root}/set-aside`)).messages), 15_000, 15_000);
  return element;
}
