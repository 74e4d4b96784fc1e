// A result, with the buttons that download it, copy it and open it wide.

import { download, runUrl } from "./api.js";
import { fill, h } from "./dom.js";
import { taskOf } from "./plan.js";
import { copyButton, wideButton } from "./reading.js";
import { Table } from "./table.js";
import { answerOf, result, textOf } from "./values.js";

const FORMATS = {
  table: { csv: "CSV", xlsx: "Excel", parquet: "Parquet", jsonl: "JSON Lines", json: "JSON" },
  text: { md: "Markdown", txt: "Text" },
  data: { json: "JSON" },
};

function downloads(id, name, formats) {
  // Only a whole task can be exported.
  if (name !== taskOf(name) || name === "input") return null;
  const problem = h("p.problem", { role: "alert" });
  async function save(format) {
    fill(problem);
    try {
      await download(`${runUrl(id, "export", name)}?format=${format}`);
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
    const tools = [downloads(id, name, formats), copyButton(() => table.text()), more];
    const table = Table(id, name, { size, tools, prose: task?.type === "sub_agent" });
    return table;
  }

  function wide() {
    const { element, update } = make();
    // A row's link opens its item behind the dialog, so the dialog must close.
    element.addEventListener(
      "click",
      ({ target }) => target.matches("th > a") && element.closest("dialog").close(),
    );
    update().catch((error) => fill(element, h("p.problem", error.message)));
    return element;
  }
  return make(size, wideButton(name, wide));
}

/** Any other value, with its buttons. The input has no `task`. */
export function valueResult(id, name, task, value, heading) {
  const formats = typeof answerOf(value, task) === "string" ? FORMATS.text : FORMATS.data;
  const tools = [
    downloads(id, name, formats),
    copyButton(() => textOf(value, task)),
    wideButton(name, () => result(value, task)),
  ];
  return h("div.result", h("div.tools", heading, tools), result(value, task));
}
