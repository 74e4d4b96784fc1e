const { root, agent } = document.documentElement.dataset;

export { agent, root };
/** An agent's page works through that agent's routes, and so under its `http_auth`. */
export const base = agent ? `${root}/agents/${agent}` : root;
/** Fires `online` and `offline`. */
export const connection = new EventTarget();

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The key is kept for this tab only: another program may have the same port tomorrow. */
export function keepKey(key) {
  sessionStorage.setItem("fanfold.key", key);
}

export function newSession() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  const session = Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
  localStorage.setItem("fanfold.session", session);
  return session;
}

const session = localStorage.getItem("fanfold.session") ?? newSession();

async function send(url, options) {
  const key = sessionStorage.getItem("fanfold.key");
  const headers = { "x-ms-session-id": session, ...(key && { "x-functions-key": key }) };
  const response = await fetch(url, { ...options, headers }).catch(() => {
    connection.dispatchEvent(new Event("offline"));
    throw new Refusal(0, "The server cannot be reached.");
  });
  connection.dispatchEvent(new Event("online"));
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new Refusal(response.status, error ?? `The server answered ${response.status}.`);
}

export async function get(url, query = {}) {
  const search = new URLSearchParams(query).toString();
  return (await send(search ? `${url}?${search}` : url)).json();
}

export async function post(url, body = {}) {
  return (await send(url, { method: "POST", body: JSON.stringify(body) })).json();
}

/** Save a reply as a file. A plain link cannot, since it sends neither the key nor the session. */
export async function download(path) {
  const response = await send(new URL(path, `${location.origin}${base}/`));
  const disposition = response.headers.get("content-disposition") ?? "";
  const link = document.createElement("a");
  link.download = /filename="?([^";]+)/.exec(disposition)?.[1] ?? "";
  link.href = URL.createObjectURL(await response.blob());
  link.click();
  setTimeout(URL.revokeObjectURL, 60_000, link.href);
}

/** Server-sent events, by `fetch`, since an EventSource can send neither a key nor a body. */
export async function* events(url, options) {
  const reader = (await send(url, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice(5));
  }
}

export function runUrl(id, ...parts) {
  return [`${base}/runs`, ...[id, ...parts].map(encodeURIComponent)].join("/");
}
