// A request's form, made from its schema. The server has the last word on what fits.

import { fill, h, icon } from "./dom.js";

export function Approval(request, respond) {
  const schema = request.response_schema;
  const whole = !(schema.type === "object" && schema.properties);
  const { approved, ...others } = whole ? {} : schema.properties;
  const verdict = approved?.type === "boolean";
  const properties = whole ? { answer: schema } : verdict ? others : schema.properties;
  const fields = Object.entries(properties).map(([name, property]) =>
    Field(name, property, whole || schema.required?.includes(name)),
  );
  const refusable = verdict || "to_refuse" in request;
  const problem = h("p.problem", { role: "alert" });

  async function onsubmit(event) {
    event.preventDefault();
    try {
      if (!verdict && event.submitter?.value === "no") return await respond(false);
      const given = Object.fromEntries(fields.map((field) => [field.name, field.read()]));
      if (verdict) given.approved = event.submitter.value === "yes";
      await respond(whole ? given.answer : given);
    } catch (error) {
      fill(problem, error.message);
    }
  }

  // Enter in a field must not decide for the person.
  const onkeydown = (event) =>
    refusable && event.key === "Enter" && event.target.matches("input") && event.preventDefault();
  const buttons = [
    refusable && h("button", { value: "no", formnovalidate: true }, "Refuse"),
    h("button.primary", { value: "yes" }, verdict ? "Approve" : "Answer"),
  ];
  const goesOn = "Any answer lets the run go on. To stop it, choose Refuse.";
  return h(
    "form.callout.approval",
    {
      "data-state": "waiting",
      "aria-label": `Request from ${request.node_id}`,
      onsubmit,
      onkeydown,
    },
    h("h3", icon("approval"), `${request.node_id} is waiting for you`),
    // Not as Markdown: a person must see all of what they approve, links' targets included.
    h("p.prompt", { dir: "auto", tabindex: 0 }, request.prompt),
    h(
      "div.fields",
      fields.map((field) => field.element),
      h("div.actions", buttons),
    ),
    refusable && !verdict && h("p.hint", goesOn),
    problem,
  );
}

function Field(name, schema, required) {
  const [control, read] = controlFor(schema, required);
  const label = h("span", schema.title ?? name, !required && h("small", " optional"));
  const element = h("label", label, control, schema.description && h("small", schema.description));
  return { name, element, read: () => (control.value === "" ? undefined : read()) };
}

function controlFor(schema, required) {
  const choices = schema.enum ?? (schema.type === "boolean" && [true, false]);
  if (choices) {
    const named = (choice) => (choice === true ? "yes" : choice === false ? "no" : String(choice));
    const options = choices.map((choice, i) => h("option", { value: i }, named(choice)));
    const select = h("select", { required }, h("option", { value: "" }), options);
    return [select, () => choices[select.value]];
  }
  if (schema.type === "string") {
    const input = h("input", { required, dir: "auto" });
    return [input, () => input.value];
  }
  if (schema.type === "number" || schema.type === "integer") {
    const step = schema.type === "number" ? "any" : 1;
    const input = h("input", {
      type: "number",
      required,
      step,
      min: schema.minimum,
      max: schema.maximum,
    });
    return [input, () => input.valueAsNumber];
  }
  const area = h("textarea", { required, rows: 3, placeholder: "JSON" });
  return [area, () => JSON.parse(area.value)];
}
