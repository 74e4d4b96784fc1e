// This browser's jobs. The server lists none, because a job's id is all that it takes to start it.

import { agent, base, post } from "./api.js";
import { fill, h, iconButton } from "./dom.js";
import { askForFile } from "./new-file.js";

const PREFIX = "fanfold.job.";
const changed = () => dispatchEvent(new StorageEvent("storage"));

export function rememberJob(job) {
  localStorage.setItem(PREFIX + job.job_id, JSON.stringify(job));
  changed();
}

export const hasJobs = () => Object.keys(localStorage).some((name) => name.startsWith(PREFIX));

function listed() {
  return Object.keys(localStorage)
    .filter((name) => name.startsWith(PREFIX))
    .map((name) => JSON.parse(localStorage.getItem(name)))
    .filter((job) => !agent || job.agent === agent)
    .sort((a, b) => a.name.localeCompare(b.name));
}

/** `onRun` is given the name of a job that has been started. */
export function Jobs(onRun) {
  const list = h("div");
  const problem = h("p.problem", { role: "alert" });
  const element = h("nav.chats", { "aria-label": "Jobs" }, h("h2.label", "Jobs"), list, problem);

  async function remove({ job_id: id, name }) {
    if (!confirm(`Delete the job “${name}”? Its runs stay.`)) return;
    try {
      await post(`${base}/jobs/${id}/delete`);
    } catch (error) {
      if (error.status !== 404) return fill(problem, error.message);
    }
    localStorage.removeItem(PREFIX + id);
    changed();
  }

  function row(job) {
    const url = `${base}/jobs/${job.job_id}/runs`;
    const onclick = () => askForFile(job.name, url, { onRun: () => onRun(job.name) });
    const open = h("button", { title: job.name, onclick }, h("span", { dir: "auto" }, job.name));
    return h("div", open, iconButton("close", "Delete the job", () => remove(job)));
  }

  function draw() {
    const jobs = listed();
    element.hidden = !jobs.length;
    fill(list, jobs.map(row));
    fill(problem);
  }

  addEventListener("storage", ({ key }) => (!key || key.startsWith(PREFIX)) && draw());
  draw();
  return element;
}
