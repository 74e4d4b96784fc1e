import { h } from "./dom.js";
import { key } from "./keys.js";
import { session } from "./session.js";

const { root, agent } = document.documentElement.dataset;

export { agent, root };
/** An agent's page works through that agent's routes, and so under its `http_auth`. */
export const base = agent ? `${root}/agents/${agent}` : root;

/** Without a timeout, one request that is never answered would stop its poll for good. */
const TIMEOUT = 60_000;
const KEY_REFUSED = "The server needs a valid key.";

/** A request that failed. Its message is for the user, and its status is 0 if nothing answered. */
export class RequestError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  get wantsKey() {
    return this.message === KEY_REFUSED;
  }
}

function unreachable() {
  throw new RequestError(
    0,
    "The server cannot be reached. Check that it is running, and try again.",
  );
}

export const sentence = (text) =>
  text.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase()).replace(/\w$/, "$&.");

export function reason({ error, problems }) {
  if (!problems) return sentence(error);
  return problems.map(({ path, message }) => `${path}: ${message}`).join("\n");
}

/** The server words some errors for programmers, so those are reworded for the user. */
async function explain(response) {
  const { status, headers } = response;
  const body = await response.json().catch(() => ({}));
  if (status === 401 && (headers.has("www-authenticate") || !body.error)) return KEY_REFUSED;
  if (status === 413) return "That is too large for the server. Send a smaller file, or less text.";
  if (status === 429) return "The server is busy. Wait a moment, and try again.";
  if (body.error) return reason(body);
  return `The server is not answering properly (HTTP ${status}). Try again in a moment.`;
}

async function send(url, options = {}) {
  const headers = {
    "x-ms-session-id": session,
    ...(key() && { "x-functions-key": key() }),
    ...options.headers,
  };
  const response = await fetch(url, { ...options, headers }).catch(unreachable);
  if (response.ok) return response;
  throw new RequestError(response.status, await explain(response));
}

/** A long integer, such as an id, would lose its last digits as a number. */
const exactly = (_, value, context) =>
  typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER && JSON.rawJSON
    ? JSON.rawJSON(context.source)
    : value;

export const parse = (text) => JSON.parse(text, exactly);

export async function get(url, query = {}, asSession = session) {
  const search = new URLSearchParams(query).toString();
  const signal = AbortSignal.timeout(TIMEOUT);
  const headers = { "x-ms-session-id": asSession };
  const response = await send(search ? `${url}?${search}` : url, { signal, headers });
  return response.text().then(parse).catch(unreachable);
}

export const getText = async (url) => (await send(url)).text().catch(unreachable);

export async function post(url, body = {}) {
  const response = await send(url, { method: "POST", body: JSON.stringify(body) });
  return response.json().catch(unreachable);
}

export async function postForm(url, fields, key) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  const response = await send(url, { method: "POST", body, headers: { "idempotency-key": key } });
  return response.json().catch(unreachable);
}

/** Save a reply as a file. A plain link cannot, since it sends neither the key nor the session. */
export async function download(path) {
  const response = await send(new URL(path, `${location.origin}${base}/`));
  const disposition = response.headers.get("content-disposition") ?? "";
  const name = /filename(?:="?|\*=utf-8'')([^";]+)/.exec(disposition)?.[1] ?? "";
  const href = URL.createObjectURL(await response.blob().catch(unreachable));
  h("a", { href, download: decodeURIComponent(name) }).click();
  setTimeout(URL.revokeObjectURL, 60_000, href);
}

/** Read server-sent events with `fetch`, since an EventSource can send neither a key nor a body. */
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
