// Works out from a run's events what each node was doing, or waiting for, at each moment.

import { inputsOf, taskOf } from "./plan.js";

const ENDINGS = {
  completed: "completed",
  skipped: "completed",
  failed: "failed",
  deferred: "rate_limit",
};
const STEPS = 100;

/**
 * Events must be added in order. A span is `{kind, from, to}`, and has no `to` while it lasts. Each
 * node has a lane: its `spans`, end to end, and its `holds`, in which a model request had to wait.
 */
export class Spans {
  #tasks;
  #nodes = new Map();
  #ends = new Map();
  #began = [];
  #slots;
  /** By pool, how many times a node has begun. */
  #starts = {};
  #last = 0;
  stops = [];

  constructor({ tasks, max_parallelism }) {
    this.#slots = max_parallelism;
    this.#tasks = new Map(tasks.map((task) => [task.id, { ...task, lanes: new Map() }]));
  }

  add(event) {
    const { type, time, node_id: node } = event;
    const stopped = this.stops.length > 0 && this.stops.at(-1).to === undefined;
    if (type === "run_stopped" && stopped) return;
    if (type === "run_stopped") this.#stop(time);
    else if (type === "run_recovered" && !stopped) this.#stop(this.#last);
    if (["run_started", "run_resumed", "run_recovered"].includes(type)) {
      this.#began.push(time);
      if (this.stops.length) this.stops.at(-1).to = time;
    }
    if (node && this.#tasks.has(taskOf(node))) this.#addTo(node, event);
    this.#last = time;
  }

  #stop(time) {
    for (const lane of this.#nodes.values()) {
      // A wait for a timer or a person goes on while the run is stopped, so it stays open.
      if (lane.open?.kind === "running") close(lane, time, "stopped");
    }
    this.stops.push({ kind: "stopped", from: time });
  }

  #addTo(node, { type, time, seconds, waited, waited_for: cause }) {
    const task = this.#tasks.get(taskOf(node));
    const outcome = type.replace("node_", "");
    if (["completed", "failed", "skipped"].includes(outcome)) {
      for (const name of [node, node.split("[")[0]]) this.#ends.set(name, time);
    }
    // Only items and a reduce's calls do work, so a whole map, reduce or group gets no lane.
    if (task.shape !== "single" && (node === task.id || (task.grouped && !node.includes("."))))
      return;
    if (!this.#nodes.has(node)) this.#nodes.set(node, { node, spans: [], holds: [] });
    const lane = this.#nodes.get(node);
    task.lanes.set(node, lane);
    if (type === "model_request") {
      if (cause)
        lane.holds.push({ kind: cause, from: time - seconds - waited, to: time - seconds });
    } else if (outcome === "started") {
      this.#open(task, lane, "running", time);
    } else if (outcome === "waiting") {
      const kind = task.type === "wait" ? "timer" : "person";
      if (lane.open?.kind !== kind) this.#open(task, lane, kind, time);
    } else if (type.startsWith("node_")) {
      if (!lane.spans.length) this.#open(task, lane, "running", time - (seconds ?? 0));
      close(lane, time, ENDINGS[outcome] ?? "stopped");
    }
  }

  /** Begin a span, after those that explain why it did not begin sooner. */
  #open(task, lane, kind, time) {
    close(lane, time, "completed");
    this.#starts[task.pool] = (this.#starts[task.pool] ?? 0) + 1;
    const [first, latest, previous] = [this.#began[0], this.#began.at(-1), lane.spans.at(-1)];
    if (previous?.to >= latest) {
      if (previous.kind === "failed")
        lane.spans.push({ kind: "retry", from: previous.to, to: time });
    } else {
      const ready = Math.min(time, Math.max(first, this.#readyAt(task, lane.node)));
      if (!previous) lane.spans.push({ kind: "dependencies", from: first, to: ready });
      // The slots cannot run out before that many nodes have begun.
      const cause = this.#starts[task.pool] > this.#slots ? "slot" : "engine";
      lane.spans.push({ kind: cause, from: Math.max(ready, latest), to: time });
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
    if (task.lanes.size) return [...task.lanes.values()];
    const blocked = inputsOf(task).length > 0 && !this.#ends.has(id) && this.#began.length > 0;
    return [
      {
        node: id,
        spans: blocked ? [{ kind: "dependencies", from: this.#began[0] }] : [],
        holds: [],
      },
    ];
  }

  /**
   * The spans in which a pool's slots were taken by nodes that were themselves held back. More
   * slots would not have helped then, so a wait for a slot is put down to the same cause.
   */
  jams(pool, start, end) {
    const step = (end - start) / STEPS;
    const steps = Array.from({ length: STEPS }, () => ({
      taken: 0,
      rate_limit: 0,
      budget: 0,
      provider: 0,
    }));
    const count = (kind, { from, to = end }) => {
      for (
        let i = Math.max(0, Math.floor((from - start) / step));
        i < STEPS && start + i * step < to;
        i++
      )
        steps[i][kind] += overlap(
          { from, to },
          { from: start + i * step, to: start + (i + 1) * step },
        );
    };
    for (const task of this.#tasks.values()) {
      for (const { spans, holds } of task.pool === pool ? task.lanes.values() : []) {
        for (const span of spans) if (isWork(span)) count("taken", span);
        for (const span of [...holds, ...spans]) if (span.kind in steps[0]) count(span.kind, span);
      }
    }
    const jams = [];
    steps.forEach(({ taken, provider, ...queues }, i) => {
      // One queued request shows that a limit is reached. A request that backs off holds up only
      // its own slot, so the provider is blamed only if such requests take most of the slots.
      const queue = Object.keys(queues).find((kind) => queues[kind] > step / 2);
      const kind = provider > taken / 2 ? "provider" : queue;
      const [from, to, last] = [start + i * step, start + (i + 1) * step, jams.at(-1)];
      if (last && last.kind === kind && last.to === from) last.to = to;
      else if (kind) jams.push({ kind, from, to });
    });
    return jams;
  }

  get last() {
    return this.#last;
  }
}

export const isWork = ({ kind }) => ["running", "completed", "failed", "stopped"].includes(kind);
export const overlap = (a, b) => Math.max(0, Math.min(a.to, b.to) - Math.max(a.from, b.from));

function close(lane, time, outcome) {
  if (!lane.open) return;
  lane.open.to = time;
  if (lane.open.kind === "running") lane.open.kind = outcome;
  lane.open = null;
}
