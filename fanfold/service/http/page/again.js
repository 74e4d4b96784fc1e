// Starting a plan again on another file, which takes no coordinator.

import { download, post, runUrl } from "./api.js";
import { fill, h } from "./dom.js";
import { rememberJob } from "./jobs.js";
import { askForFile } from "./new-file.js";

/** The button in a run's header. Its dialog also keeps the plan, as a job or as a file. */
export function againButton(id, title) {
  return h("button", { onclick: () => open(id, title) }, "Run again…");
}

function open(id, title) {
  const name = h("input", { required: true, maxlength: 100, dir: "auto", value: title });
  const told = h("p", { role: "status" });
  const tell = (text, failed) => fill(told, text).classList.toggle("problem", Boolean(failed));
  const refused = (error) => tell(error.message, true);

  async function onsubmit(event) {
    event.preventDefault();
    const job = await post(runUrl(id, "job"), { name: name.value });
    rememberJob(job);
    tell(`“${job.name}” is under Jobs.`);
  }

  const keep = h(
    "form",
    { onsubmit: (event) => onsubmit(event).catch(refused) },
    h("div.line", h("label", "Keep it as a job named", name), h("button", "Keep")),
  );
  const onclick = () => download(runUrl(id, "workflow")).catch(refused);
  const file = h("p.hint", h("button.quiet", { onclick }, "Download the plan"), " for workflows/");
  askForFile("Run again", runUrl(id, "again"), { more: h("div", keep, told, file) });
}
