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
  search.placeholder = "Title, file, code";
  const days = Days(() => restart(0));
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
    days.clear();
    [search.value, state.value] = ["", state.value === "waiting" ? "" : "waiting"];
    restart(0);
  }

  function showOlder() {
    pages++;
    polling.wake();
  }

  function wanted() {
    const all = { search: search.value, state: state.value, ...days.query() };
    return Object.fromEntries(Object.entries(all).filter(([, value]) => value));
  }

  function draw() {
    const rows = rowsOf(runs);
    rows.forEach((row, i) =>
      row.draw(runs[i], runs[i].workflow_id === place().run, ago(seconds(runs[i].created_time))),
    );
    const where = older.hidden ? "runs" : "recent runs";
    const none = Object.keys(wanted()).length ? `No ${where} match.` : "No runs yet.";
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
    const query = { limit: PAGE, ...wanted() };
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
  const element = h("div.run-list", h("div.tools", search, state), days.element, asking, list);
  return { element, ...polling };
}

/** The first and the last day, as the browser's zone has them. */
function Days(onchange) {
  const [since, until] = [0, 1].map(() => h("input", { type: "date", max: "9998-12-31", onchange }));
  // A closed filter would hide runs unseen, so closing it clears it.
  const ontoggle = () => !element.open && (clear(), onchange());
  const fields = [h("label", "From", since), h("label", "To", until)];
  const element = h("details.days", { ontoggle }, h("summary", "By date"), fields);

  function clear() {
    since.value = until.value = "";
  }

  // While a year is being typed, it passes through 0002, 0020 and 0202.
  const at = ({ value }, time) => value >= "1970" && new Date(`${value}T${time}`).toISOString();
  const query = () => ({ since: at(since, "00:00"), until: at(until, "23:59:59.999") });
  return { element, query, clear };
}

function Row({ workflow_id }) {
  const element = h("a.row", { href: link({ run: workflow_id }) });
  const draw = whenChanged((run, current, when) => {
    const state = stateOf(run);
    const created = { datetime: run.created_time, title: date(seconds(run.created_time)) };
    const input = [run.input_file, run.input_outline].filter(Boolean).join(" · ");
    element.ariaCurrent = current ? "page" : null;
    fill(
      element,
      h(
        "span.line",
        h("i.dot", { "data-state": state }),
        h("strong", { title: run.title, dir: "auto" }, run.title),
      ),
      input && h("small", { title: input }, input),
      state !== "refused" && run.error && h("small", { title: run.error.code }, run.error.code),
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
