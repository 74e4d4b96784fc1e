// A node's transcript: each request to its model, and each reply.

import { get, runUrl } from "./api.js";
import { fill, h } from "./dom.js";
import { clock } from "./format.js";
import { openWide } from "./reading.js";
import { json, longText } from "./values.js";

export async function openTranscript(id, node) {
  const body = h("div.requests-made", h("p.hint", "Loading…"));
  openWide(`Transcript of ${node}`, body);
  try {
    const { steps } = await get(runUrl(id, "nodes", node, "transcript"));
    fill(body, steps.length ? steps.map(Step) : h("p.hint", "No request to a model is stored."));
  } catch (error) {
    fill(body, h("p.problem", { role: "alert" }, error.message));
  }
}

function Step(step, i) {
  const { model, instructions, settings, tools, schema, messages, reply, error } = step;
  const about = [
    model,
    clock(step.time),
    step.reused && "a stored reply",
    step.pack_id !== undefined && `task ${step.pack_id} of a pack`,
    step.finish && `finish: ${step.finish}`,
  ];
  const folded = (title, content) => h("details", h("summary", title), content);
  return h(
    "section",
    h("h3", `Request ${i + 1} `, h("small", about.filter(Boolean).join(" · "))),
    instructions && folded("Instructions", longText(instructions)),
    Object.keys(settings).length > 0 && folded("Settings", json(settings)),
    tools.length > 0 && folded("Tools", json(tools)),
    schema && folded("Schema", json(schema)),
    messages.map((message) => said(message.role, message)),
    reply && said("reply", reply),
    error && h("p.problem", error),
  );
}

function said(speaker, { parts }) {
  return parts.map(({ type, tool, text }) => {
    const kind = type !== "text" && type.replaceAll("_", " ");
    return [h("h4.label", [speaker, kind, tool].filter(Boolean).join(" · ")), longText(text)];
  });
}
