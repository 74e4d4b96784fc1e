// The form for a run's question, made from its schema. The server validates the answer again.

import { approvalCost } from "./approval-cost.js";
import { dialog, fill, h, icon } from "./dom.js";
import { date } from "./format.js";
import { guarded } from "./guard.js";
import { isObject } from "./values.js";

const HINTS = {
  verdict: "Approve lets what waits for this go on, whatever the fields say. Refuse stops it.",
  conditions: "The plan decides from your answer what runs next. Refuse stops what waits for this.",
};
/** These statuses say that the question is no longer open. */
const TOO_LATE = [404, 409];

export function Approval(request, task, respond, run) {
  const schema = request.response_schema;
  const isApproval = task.type === "approval";
  const verdict = schema.properties?.approved?.type === "boolean";
  const listed = Object.entries((schema.type === "object" && schema.properties) || {}).filter(
    ([name]) => !verdict || name !== "approved",
  );
  // Without listed fields, one control takes all of the answer that a schema may still allow.
  const whole = !listed.length && schema.additionalProperties !== false;
  const fields = whole
    ? [Field("answer", schema, !verdict)]
    : listed.map(([name, property]) => Field(name, property, schema.required?.includes(name)));
  const refusable = verdict || isApproval;
  const problem = h("p.problem", { role: "alert" });

  function given() {
    const values = Object.fromEntries(fields.map((field) => [field.name, field.read()]));
    return whole ? values.answer : values;
  }

  function withVerdict(approved) {
    const answer = given();
    // A no that is typed as JSON stands, whichever button is chosen.
    const typedNo = answer === false || answer?.approved === false;
    return { ...(isObject(answer) && answer), approved: approved && !typedNo };
  }

  const send = (answer) =>
    respond(answer).catch((error) =>
      TOO_LATE.includes(error.status) ? tellTooLate(error.message) : fill(problem, error.message),
    );
  const accept = guarded("button.primary", verdict ? "Approve" : "Answer", () => {
    const answer = verdict ? withVerdict(true) : given();
    return form.reportValidity() && send(answer);
  });
  const refuse = () => send(verdict ? withVerdict(false) : false);

  function onsubmit(event) {
    event.preventDefault();
    // Enter in a field must not decide for the person.
    if (!refusable) accept.click();
  }

  const form = h(
    "form.callout.approval",
    {
      "data-state": "waiting",
      "aria-label": `Request from ${request.node_id}`,
      novalidate: true,
      onsubmit,
    },
    h("h3", icon("approval"), `${request.node_id} is waiting for you`),
    // The prompt is plain text, because Markdown would hide link targets from the approver.
    h("p.prompt", { dir: "auto" }, request.prompt),
    run && isApproval && approvalCost(run, request),
    h(
      "div.fields",
      fields.map((field) => field.element),
      h("div.actions", refusable && guarded("button", "Refuse", refuse), accept),
    ),
    task.due && h("p.hint", `Answer by ${date(task.due)}, or it counts as a no.`),
    "to_refuse" in request &&
      fields.length > 0 &&
      h("p.hint", verdict ? HINTS.verdict : HINTS.conditions),
    problem,
  );
  return form;
}

/** The form goes with the next poll, as it does after an answer that was taken, so this is apart. */
function tellTooLate(message) {
  const box = dialog("dialog.too-late", "Your answer came too late", h("p", message));
  box.addEventListener("close", () => box.remove());
  document.body.append(box);
  box.showModal();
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
  function read() {
    try {
      return JSON.parse(area.value);
    } catch {
      area.setCustomValidity("Write this as JSON.");
    }
  }
  area.addEventListener("input", () => area.setCustomValidity(""));
  return [area, read];
}
