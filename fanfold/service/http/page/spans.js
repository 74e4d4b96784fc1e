// From a run's events to what each node was doing, or waiting for, at each moment.

import { taskOf } from "./format.js";
import { inputsOf } from "./graph.js";

/** Takes events in order. A span is `{kind, from, to}`, and has no `to` while it lasts. */
export class Record {
  #tasks;
  #nodes = new Map();
  #ends = new Map();
  #began = [];
  #last = 0;
  stops = [];

  constructor(tasks) {
    this.#tasks = new Map(tasks.map((task) => [task.id, { ...task, lanes: new Map() }]));
  }

  add(event) {
    const { type, time, node_id: node } = event;
    if (type === "run_stopped") this.#stop(time);
    else if (type === "run_recovered") this.#stop(this.#last);
    if (["run_started", "run_resumed", "run_recovered"].includes(type)) {
      this.#began.push(time);
      if (this.stops.length) this.stops.at(-1).to = time;
    }
    if (node && this.#tasks.has(taskOf(node))) this.#addTo(node, event);
    this.#last = time;
  }

  #stop(time) {
    for (const lane of this.#nodes.values()) {
      // A timer, or a person, goes on while no server is up.
      if (lane.open?.kind === "running") close(lane, time, "stopped");
    }
    if (this.stops.at(-1)?.to !== undefined || !this.stops.length)
      this.stops.push({ kind: "stopped", from: time });
  }

  #addTo(node, { type, time, seconds, waited }) {
    const task = this.#tasks.get(taskOf(node));
    const outcome = type.replace("node_", "");
    if (["completed", "failed", "skipped"].includes(outcome)) {
      for (const name of [node, node.split("[")[0]]) this.#ends.set(name, time);
    }
    if (node === task.id && task.shape !== "single") return;
    if (!this.#nodes.has(node)) this.#nodes.set(node, { node, spans: [], limited: [] });
    const lane = this.#nodes.get(node);
    task.lanes.set(node, lane);
    if (type === "model_request") {
      if (waited > 0.02)
        lane.limited.push({ kind: "limiter", from: time - seconds - waited, to: time - seconds });
    } else if (outcome === "started") {
      this.#open(task, lane, "running", time);
    } else if (outcome === "waiting") {
      const kind = task.type === "wait" ? "wait" : "person";
      if (lane.open?.kind !== kind) this.#open(task, lane, kind, time);
    } else if (type.startsWith("node_")) {
      if (!lane.spans.length) this.#open(task, lane, "running", time - (seconds ?? 0));
      close(
        lane,
        time,
        outcome === "failed"
          ? "failed"
          : ["completed", "skipped"].includes(outcome)
            ? "completed"
            : "stopped",
      );
    }
  }

  /** Begin a span, after those that explain why it did not begin sooner. */
  #open(task, lane, kind, time) {
    close(lane, time, "completed");
    const [first, latest, previous] = [this.#began[0], this.#began.at(-1), lane.spans.at(-1)?.to];
    if (previous >= latest) {
      lane.spans.push({ kind: "wait", from: previous, to: time });
    } else {
      const ready = Math.min(time, Math.max(first, this.#readyAt(task, lane.node)));
      if (!previous) lane.spans.push({ kind: "dependencies", from: first, to: ready });
      lane.spans.push({ kind: "slot", from: Math.max(ready, latest), to: time });
    }
    lane.spans.push((lane.open = { kind, from: time }));
  }

  #readyAt(task, node) {
    const [, level, item] = /(?:\.(\d+))?(\[\d+\])?$/.exec(node);
    const before = level > 1 ? [`${task.id}.${level - 1}`] : [...task.needs, task.source + item];
    return Math.max(0, ...before.map((name) => this.#ends.get(name) ?? 0));
  }

  /** A lane for each of the task's nodes that has begun. Before any has, one for the task. */
  lanes(id) {
    const task = this.#tasks.get(id);
    const lanes = [...task.lanes.values()].map(({ node, spans, limited }) => ({
      node,
      spans: [...spans, ...limited],
    }));
    const blocked = inputsOf(task).length > 0 && !this.#ends.has(id) && this.#began.length > 0;
    return lanes.length
      ? lanes
      : [{ node: id, spans: blocked ? [{ kind: "dependencies", from: this.#began[0] }] : [] }];
  }

  get last() {
    return this.#last;
  }
}

function close(lane, time, outcome) {
  if (!lane.open) return;
  lane.open.to = time;
  if (lane.open.kind === "running") lane.open.kind = outcome;
  lane.open = null;
}
