// A result, with the buttons that download it, copy it and open it wide.

import { download, runUrl } from "./api.js";
import { fill, h } from "./dom.js";
import { withRowLinks } from "./mentions.js";
import { taskOf } from "./plan.js";
import { copyButton, wideButton } from "./reading.js";
import { Table } from "./table.js";
import { answerOf, result, textOf } from "./values.js";

const FORMATS = {
  table: { csv: "CSV", xlsx: "Excel", parquet: "Parquet", jsonl: "JSON Lines", json: "JSON" },
  text: { md: "Markdown", txt: "Text" },
  data: { json: "JSON" },
};

/** `urlOf` is given a format. */
function downloads(formats, urlOf) {
  const problem = h("p.problem", { role: "alert" });
  async function save(format) {
    fill(problem);
    try {
      await download(urlOf(format));
      menu.open = false;
    } catch (error) {
      fill(problem, error.message);
    }
  }
  const choices = Object.entries(formats).map(([format, label]) =>
    h("button.quiet", { onclick: () => save(format) }, label),
  );
  const menu = h("details.menu", h("summary", "Download"), h("div", choices, problem));
  return menu;
}

/** A map or an array as a table, with its buttons. */
export function TableResult(id, name, task, size) {
  const formats = { ...FORMATS.table, ...(task?.grouped && FORMATS.text) };

  function make(size, ...more) {
    const saving = downloads(formats, (format) => table.exportUrl(format));
    const tools = [saving, copyButton(() => table.text()), more];
    const table = Table(id, name, { size, tools, prose: task?.type === "sub_agent" });
    return table;
  }

  function wide() {
    const { element } = (opened = make());
    opened.update(task).catch((error) => fill(element, h("p.problem", error.message)));
    return element;
  }

  function update(latest) {
    task = latest;
    return Promise.all([table.update(task), opened?.element.isConnected && opened.update(task)]);
  }

  const table = make(size, wideButton(name, wide));
  let opened;
  return { element: table.element, update };
}

/** Any other value, with its buttons. The input has no `task`. */
export function valueResult(id, name, task, value, heading) {
  const formats = typeof answerOf(value, task) === "string" ? FORMATS.text : FORMATS.data;
  const isBriefing = task?.type === "sub_agent" && task.for_each === undefined;
  const draw = () => (isBriefing ? withRowLinks(id, result(value, task)) : result(value, task));
  // Unless it is a table, only a whole task can be exported.
  const isTask = name === taskOf(name) && name !== "input";
  const tools = [
    isTask && downloads(formats, (format) => `${runUrl(id, "export", name)}?format=${format}`),
    copyButton(() => textOf(value, task)),
    wideButton(name, draw),
  ];
  return h("div.result", h("div.tools", heading, tools), draw());
}
