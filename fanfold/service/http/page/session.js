// A session is one conversation, with the runs that it started. Each tab stays in its own, and a
// new tab begins in the one that was last in use.

const SESSION = "fanfold.session";

/** A page on plain HTTP has no `crypto.randomUUID`. */
export function randomId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

export const session =
  sessionStorage.getItem(SESSION) ?? localStorage.getItem(SESSION) ?? randomId();

function use(id) {
  for (const storage of [sessionStorage, localStorage]) storage.setItem(SESSION, id);
}

/** Everything on the page belongs to its session, so the page is loaded afresh. */
export function switchSession(id = randomId()) {
  removeEventListener("focus", stay);
  use(id);
  history.replaceState(null, "", location.pathname);
  location.reload();
}

const stay = () => use(session);
addEventListener("focus", stay);
stay();
