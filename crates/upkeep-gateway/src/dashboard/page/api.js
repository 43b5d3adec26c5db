// The page's HTTP client: the token, commands and event streams.
// The token is in localStorage, because a cookie would be sent to every port of the host.

const KEY = "upkeep.token";

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = {
  get: () => localStorage.getItem(KEY),
  /** Accepts a token, or a sign-in link that contains one. */
  set: (text) => localStorage.setItem(KEY, text.split("#token=").at(-1).replace(/\W/g, "")),
  isReadOnly: () => token.get()?.startsWith("ro_") ?? false,
  forget: () => localStorage.removeItem(KEY),
};

export const path = (run, ...parts) => `api/v1/runs/${[run, ...parts].map(encodeURIComponent).join("/")}`;

async function send(url, options) {
  const headers = { ...options.headers, authorization: `Bearer ${token.get()}` };
  const response = await fetch(url, { ...options, headers });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new ApiError(response.status, body?.error?.message ?? `the server answered ${response.status}`);
}

export const get = async (url, signal) => (await send(url, { signal })).json();

export async function post(url, body = {}) {
  const headers = { "content-type": "application/json" };
  return (await send(url, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

/** Yields `[type, data]` for each server-sent event. This uses `fetch`, because `EventSource` cannot send a token. */
export async function* stream(url, signal) {
  const response = await send(url, { headers: { accept: "text/event-stream" }, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    for (let rest = "", read; !(read = await reader.read()).done; ) {
      const messages = (rest + read.value).split("\n\n");
      rest = messages.pop();
      for (const message of messages) {
        const lines = message.split("\n");
        const field = (name) => lines.find((line) => line.startsWith(name))?.slice(name.length);
        const [type, data] = [field("event: ") ?? "message", field("data: ")];
        signal.throwIfAborted();
        if (type === "failure") throw new ApiError(500, JSON.parse(data).error.message);
        if (data) yield [type, JSON.parse(data)];
      }
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

export const pause = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));
