// The fields that say what an attached table cannot show by itself.

import { fill, h } from "./dom.js";

const SEPARATED = /\.[ct]sv$/i;
const WORKBOOK = /\.(xls[xmb]?|ods)$/i;
const TABLE = /\.([ct]sv|xls[xmb]?|ods)$/i;
const TEXT = /\.([ct]sv|txt|md)$/i;
/** Each field's name in the form, its label, the files that it applies to, and an example. */
const FIELDS = [
  ["sheet", "Sheet", WORKBOOK, "The first"],
  ["header_row", "Header row", TABLE, "3, or 1,2"],
  ["last_row", "Last row", TABLE, "The end"],
  ["separator", "Separator", SEPARATED, "; or tab"],
  ["encoding", "Encoding", TEXT, "UTF-8"],
  ["no_header", "No header", TABLE],
];

/** The server names an option as the command line does, and here it has a label. */
export const withLabels = (text) =>
  FIELDS.reduce(
    (all, [name, label]) => all.replaceAll(`--${name.replace("_", "-")}`, `“${label}”`),
    text,
  );

/** `onChange` is given the fields that are filled in. */
export function LayoutFields(onChange) {
  const fields = FIELDS.map(([name, label, files, placeholder]) => {
    const type = placeholder ? "text" : "checkbox";
    const input = h("input", { type, placeholder, autocomplete: "off", oninput });
    return { name, files, input, element: h("label", label, input) };
  });
  const list = h("div");
  const element = h("details.layout", h("summary", "How to read it"), list);

  function oninput() {
    const value = (input) => (input.type === "checkbox" ? input.checked && "true" : input.value);
    const all = fields.map(({ name, input }) => [name, value(input)]);
    onChange(Object.fromEntries(all.filter(([, given]) => given)));
  }

  /** `why` is the server's refusal, if there is one. */
  function draw(file, layout = {}, why = "") {
    const shown = fields.filter(({ files }) => files.test(file ?? ""));
    for (const { name, input } of fields)
      if (input.type === "checkbox") input.checked = name in layout;
      else input.value = layout[name] ?? "";
    fill(
      list,
      shown.map((field) => field.element),
    );
    element.hidden = !shown.length;
    element.open = Object.keys(layout).length > 0 || withLabels(why) !== why;
  }

  return { element, draw };
}
