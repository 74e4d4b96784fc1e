import { base, get } from "./api.js";
import { fill, h, keyed, searchBox, whenChanged } from "./dom.js";
import { ago, count, date, seconds } from "./format.js";
import { link, place } from "./place.js";
import { poll } from "./poll.js";
import { bar, done, stateOf } from "./status.js";

const PAGE = 25;
const COUNTED = 99;
const STATES = [
  "waiting",
  "running",
  "completed",
  "partial",
  "trial",
  "failed",
  "suspended",
  "canceled",
  "terminated",
];
const named = (state) => (state === "waiting" ? "needs an answer" : state);

/** The list of runs. `onChange` is called when one appears, stops or resumes. */
export function Runs(onChange) {
  const search = searchBox("Search the runs", restart);
  const state = h(
    "select",
    { "aria-label": "State of the runs", onchange: () => restart(0) },
    h("option", { value: "" }, "All"),
    STATES.map((value) => h("option", { value }, named(value))),
  );
  const asking = h("button.asking", {
    hidden: true,
    role: "switch",
    "data-state": "waiting",
    onclick: showWaiting,
  });
  const list = h("nav.runs", { "aria-label": "Runs" });
  const older = h("button.quiet.older", { hidden: true, onclick: showOlder }, "Show older runs");
  const rowsOf = keyed((run) => run.workflow_id, Row);
  const tell = whenChanged(onChange);
  let runs = [];
  let pages = 1;
  let timer;

  function restart(delay) {
    pages = 1;
    clearTimeout(timer);
    timer = setTimeout(polling.wake, delay);
  }

  function showWaiting() {
    [search.value, state.value] = ["", state.value === "waiting" ? "" : "waiting"];
    restart(0);
  }

  function showOlder() {
    pages++;
    polling.wake();
  }

  function draw() {
    const rows = rowsOf(runs);
    rows.forEach((row, i) =>
      row.draw(runs[i], runs[i].workflow_id === place().run, ago(seconds(runs[i].created_time))),
    );
    const none = search.value || state.value ? "No runs match." : "No runs yet.";
    fill(list, rows.length ? rows.map((row) => row.element) : h("p.hint", none), older);
  }

  async function countWaiting() {
    const { length } = (await get(`${base}/runs`, { state: "waiting", limit: COUNTED + 1 })).runs;
    asking.hidden = !length;
    asking.ariaChecked = state.value === "waiting";
    fill(
      asking,
      length === 1
        ? "1 needs an answer"
        : `${length > COUNTED ? `${COUNTED}+` : length} need an answer`,
    );
  }

  async function refresh() {
    const query = { limit: PAGE, search: search.value, ...(state.value && { state: state.value }) };
    const found = [];
    let page = {};
    for (let i = 0; i < pages && page.next !== null; i++) {
      page = await get(`${base}/runs`, { ...query, ...(page.next && { before: page.next }) });
      found.push(...page.runs);
    }
    await countWaiting();
    runs = found;
    older.hidden = page.next === null;
    draw();
    tell(runs.map((run) => [run.workflow_id, run.last_updated_time]));
    return runs.some((run) => stateOf(run) === "running");
  }

  addEventListener("hashchange", draw);
  const polling = poll(refresh, 1000, 4000);
  return { element: h("div.run-list", h("div.tools", search, state), asking, list), ...polling };
}

function Row({ workflow_id }) {
  const element = h("a.row", { href: link({ run: workflow_id }) });
  const draw = whenChanged((run, current, when) => {
    const state = stateOf(run);
    const created = { datetime: run.created_time, title: date(seconds(run.created_time)) };
    element.ariaCurrent = current ? "page" : null;
    fill(
      element,
      h(
        "span.line",
        h("i.dot", { "data-state": state }),
        h("strong", { title: run.title, dir: "auto" }, run.title),
      ),
      run.input_outline && h("small", { title: run.input_outline }, run.input_outline),
      h(
        "span.line",
        h(
          "small",
          state === "running"
            ? `${count(done(run.counts))}/${count(run.counts.total)}`
            : named(state),
        ),
        h("small", h("time", created, when)),
      ),
      state === "running" && bar(run.counts),
    );
  });
  return { element, draw };
}
