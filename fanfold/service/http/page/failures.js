import { get, runUrl } from "./api.js";
import { fill, h, keyed } from "./dom.js";
import { count } from "./format.js";
import { copyButton } from "./reading.js";
import { failureCallout, nodeLink } from "./status.js";
import { Table } from "./table.js";

/** Every failure, by task and cause. */
export function Failures(id) {
  const element = h("div.failures");
  const groupsOf = keyed(
    ({ task, code, kind }) => `${task} ${code} ${kind}`,
    (cause) => Group(id, cause),
  );
  let loaded;

  async function update(run) {
    const version = JSON.stringify([run.last_updated_time, run.counts.failed]);
    if (version === loaded) return;
    const { causes } = await get(runUrl(id, "failures"));
    const groups = groupsOf(causes);
    fill(
      element,
      groups.map((group) => group.element),
      !groups.length && h("p.hint", "Nothing has failed."),
    );
    const taskOfCause = (cause) => run.tasks.find((task) => task.id === cause.task);
    await Promise.all(groups.map((group, i) => group.update(causes[i], taskOfCause(causes[i]))));
    loaded = version;
  }
  return { element, update };
}

function Group(id, { task: name, code, kind, label: ofCode, message, remedy }) {
  const label = message.endsWith(kind) ? ofCode : `${ofCode} (${kind})`;
  const heading = h("h3");
  const callout = failureCallout({ code, message, remedy }, heading);
  const element = h("section", { "aria-label": `${name}: ${label}` }, callout);
  let table;

  function update(cause, task) {
    // The input is no task, and has rows that failed before the run.
    if (!task) return fill(heading, `${count(cause.count)} in the input: ${label}`);
    const link = nodeLink(name);
    if (task.items == null) return fill(heading, link, `: ${label}`);
    fill(heading, `${count(cause.count)} of ${count(task.items)} in `, link, `: ${label}`);
    table ??= Table(id, name, {
      only: { status: "failed", error: code, kind },
      tools: copyButton(() => table.text()),
    });
    fill(element, callout, table.element);
    return table.update(task);
  }
  return { element, update };
}
