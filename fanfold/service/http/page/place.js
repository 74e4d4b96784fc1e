// What is open (`chat`, `run`, `tab`, `node`) lives in the fragment, so that links and Back work.

export function place() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

export function link(to) {
  return `#${new URLSearchParams(Object.entries(to).filter(([, value]) => value))}`;
}

/** The link keeps whatever `change` does not name, such as the open run. */
export function linkHere(change) {
  return link({ ...place(), ...change });
}

export function select(node) {
  location.hash = linkHere({ node });
}
