// Elements are built, never parsed from text, so nothing a model wrote can become markup.

function build(element, classes, parts) {
  element.classList.add(...classes);
  const properties = parts[0]?.constructor === Object ? parts.shift() : {};
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  return fill(element, parts);
}

/** `h("a.button", {href}, "Open")`. */
export function h(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag), classes, parts);
}

export function svg(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, parts);
}

/** Set the children. Those that stay are not moved, and so keep their focus and selection. */
export function fill(element, ...children) {
  const wanted = children
    .flat(Infinity)
    .filter(Boolean)
    .map((child) => (child instanceof Node ? child : new Text(child)));
  const kept = new Set(wanted);
  for (const child of [...element.childNodes]) if (!kept.has(child)) child.remove();
  let next = element.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else element.insertBefore(child, next);
  }
  return element;
}

/** Return a function that maps a list with `make`, and reuses what it made for a known key. */
export function keyed(keyOf, make) {
  let known = new Map();
  return (items) => {
    const before = known;
    known = new Map(items.map((item) => [keyOf(item), before.get(keyOf(item)) ?? make(item)]));
    return [...known.values()];
  };
}

/** Wrap `draw` so that it is skipped while its arguments stay the same. */
export function whenChanged(draw) {
  let last;
  return (...values) => {
    const now = JSON.stringify(values);
    if (now !== last) draw(...values);
    last = now;
  };
}

const ICONS = {
  sub_agent: "M8 2l1.5 4.5L14 8l-4.5 1.5L8 14l-1.5-4.5L2 8l4.5-1.5z",
  map: "M2.5 2.5h4v4h-4zM9.5 2.5h4v4h-4zM2.5 9.5h4v4h-4zM9.5 9.5h4v4h-4z",
  tree: "M2 3h12L9.5 8.5V13l-3-1.5v-3z",
  tool: "M3 4.5L6.5 8 3 11.5M8.5 12H13",
  graph: "M2 6h4v4H2zM10 2h4v4h-4zM10 10h4v4h-4zM6 8l4-4M6 8l4 4",
  query: "M2.5 3h11v10h-11zM2.5 6.5h11M6.5 6.5V13",
  split: "M3.5 6V2.5h9V6M3.5 10v3.5h9V10M2 8h2M7 8h2M12 8h2",
  wait: "M8 2a6 6 0 100 12A6 6 0 008 2zM8 5v3l2 1.5",
  repeat: "M13 8a5 5 0 11-1.6-3.7M13 2v3h-3",
  earlier: "M3 8a5 5 0 101.6-3.7M3 2v3h3M8 5.5V8l2 1",
  approval: "M8 2.5a2.5 2.5 0 100 5 2.5 2.5 0 000-5zM3 13.5a5 4 0 0110 0",
  chat: "M2.5 3h11v8H7l-3 2.5V11H2.5z",
  theme: "M8 2a6 6 0 100 12A6 6 0 008 2zM8 2v12M8 6l3-3M8 10l5-5M8 14l6-6",
  plus: "M8 3v10M3 8h10",
  close: "M4 4l8 8M12 4l-8 8",
  check: "M3 8.5l3.5 3.5L13 4.5",
  edit: "M3 13l.7-3L11 2.7 13.3 5 6 12.3zM9.5 4.2l2.3 2.3",
  copy: "M5.5 5.5h8v8h-8zM10.5 3V2.5h-8v8H3",
  wide: "M9.5 2.5h4v4M13.5 2.5L9 7M6.5 13.5h-4v-4M2.5 13.5L7 9",
  stop: "M4.5 4.5h7v7h-7z",
  menu: "M2.5 4h11M2.5 8h11M2.5 12h11",
  leave: "M6.5 2.5H3v11h3.5M6.5 8H14M11 5l3 3-3 3",
  send: "M8 13V3M3.5 7.5L8 3l4.5 4.5",
  attach: "M13 7.5l-5 5a3.2 3.2 0 01-4.5-4.5l5-5a2.1 2.1 0 013 3l-5 5A1 1 0 015 9.5L9.5 5",
};

export function icon(name) {
  return svg(
    "svg.icon",
    { viewBox: "0 0 16 16", "aria-hidden": true },
    svg("path", { d: ICONS[name] }),
  );
}

export function iconButton(name, label, onclick) {
  return h(
    "button.quiet",
    { type: "button", title: label, "aria-label": label, onclick },
    icon(name),
  );
}

export function dialog(selector, title, content) {
  const close = iconButton("close", "Close", () => element.close());
  const header = h("header", h("h2", title), close);
  const element = h(selector, { "aria-label": title, closedby: "any" }, header, content);
  return element;
}

const DEBOUNCE = 250;

/** `restart` is given a delay in milliseconds, so that not every keystroke asks the server. */
export function searchBox(label, restart) {
  return h("input", {
    type: "search",
    maxlength: 200,
    placeholder: "Search",
    "aria-label": label,
    oninput: () => restart(DEBOUNCE),
  });
}
