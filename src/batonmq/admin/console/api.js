// Calls to this broker's HTTP API. A refusal is thrown in the broker's own words.

const READ_TIMEOUT = 15_000;

async function call(path, query, options) {
  const url = new URL(`api/v1/${path}`, location.origin + location.pathname);
  url.search = new URLSearchParams(query);
  const response = await fetch(url, options).catch(() => {
    throw new Error("the broker did not answer");
  });
  const reply = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(reply.error ?? `the broker answered HTTP ${response.status}`);
  return reply;
}

export const get = (path, query = {}, timeout = READ_TIMEOUT) =>
  call(path, query, { signal: AbortSignal.timeout(timeout) });

export const post = (path, body = {}) =>
  call(path, {}, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });

export const pageLink = (page, query) => `#/${page}?${new URLSearchParams(query)}`;

/** The same page of the master's console. Null if its address is not a host and a port. */
export function masterLink({ admin, host }) {
  const [, name, port] = admin.match(/^([\w.-]+|\[[\da-f:.]+\]):(\d+)$/i) ?? [];
  const reachable = ["0.0.0.0", "[::]"].includes(name) ? encodeURIComponent(host) : name;
  return port ? `${location.protocol}//${reachable}:${port}/${location.hash}` : null;
}
