// What is open (`run`, `tab`, `node`) lives in the fragment, so that links and Back work.

export function place() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

export function link(to) {
  return `#${new URLSearchParams(Object.entries(to).filter(([, value]) => value))}`;
}

/** Within the run that is open. */
export function linkHere(change) {
  return link({ ...place(), ...change });
}

export function select(node) {
  location.hash = linkHere({ node });
}
