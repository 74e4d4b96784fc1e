// How a plan's tasks and nodes relate to one another.

/** The task of a node such as `review[7]` or `digest.1[40]`. */
export const taskOf = (node) => node.split(/[.[]/)[0];

export const inputsOf = (task) => (task.source ? [...task.needs, task.source] : task.needs);

/** Arrange the tasks in rows, so that each is below its inputs and close to them. */
export function layersOf(tasks) {
  const layers = [];
  const across = new Map();
  let left = tasks;
  while (left.length) {
    const middle = (task) =>
      inputsOf(task).reduce((sum, id) => sum + across.get(id), 0) / inputsOf(task).length || 0;
    const layer = left.filter((task) => inputsOf(task).every((id) => across.has(id)));
    layer.sort((a, b) => middle(a) - middle(b));
    layer.forEach((task, i) => across.set(task.id, (i + 0.5) / layer.length));
    left = left.filter((task) => !across.has(task.id));
    layers.push(layer);
  }
  return layers;
}
