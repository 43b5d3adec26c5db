// The page's copy of the server's state, kept current by the event stream `/dashboard/feed`.

import { pause, stream, token } from "./api.js";
import { History } from "./history.js";

/** The feed sends a message about every second. After this long with none, the page reconnects. */
const SILENCE_TIMEOUT = 15_000;
const RETRY_DELAY = 1000;

/** How far back the plots go, in milliseconds. */
export const MAX_SPAN = 180_000;

export class Feed {
  board = null;
  /** The run that is shown: `undefined` until the feed has sent it, and `null` if there is no such run. */
  run;
  history = new History();
  /** CPU and memory samples as `{ at, nodes }`, oldest first. */
  samples = [];
  /** Why the connection is down, or `null` while the state is current. */
  error = null;

  #name;
  #controller;
  #onChange;
  #lastMessageAt = 0;
  /** How far the server's clock is ahead of the browser's, in milliseconds. */
  #skew = 0;

  constructor(onChange) {
    this.#onChange = onChange;
  }

  /** The server's time. It freezes while the connection is down, so that uptimes freeze too. */
  get now() {
    return (this.error ? this.#lastMessageAt : Date.now()) + this.#skew;
  }

  get isLive() {
    return !this.error && Date.now() - this.#lastMessageAt < SILENCE_TIMEOUT && this.board?.driver === "active";
  }

  close() {
    this.#controller?.abort();
    this.#controller = null;
  }

  /** Follows the list of runs and the run called `name`, and reconnects when necessary. */
  async follow(name) {
    if (this.#controller && name === this.#name) return;
    this.close();
    if (name !== this.#name) Object.assign(this, { run: undefined, history: new History(), samples: [] });
    this.#name = name;
    const { signal } = (this.#controller = new AbortController());
    while (!signal.aborted) {
      const error = await this.#listen(name, signal).catch((reason) => reason);
      if (signal.aborted) return;
      if (error?.status === 401) token.forget();
      this.error = error?.status ? error.message : "it is not responding";
      this.#onChange();
      await pause(RETRY_DELAY);
    }
  }

  async #listen(name, signal) {
    const watchdog = new AbortController();
    const arm = () => setTimeout(() => watchdog.abort(), SILENCE_TIMEOUT);
    const url = `dashboard/feed${name ? `?run=${encodeURIComponent(name)}` : ""}`;
    let timer = arm();
    try {
      for await (const [type, data] of stream(url, AbortSignal.any([signal, watchdog.signal]))) {
        clearTimeout(timer);
        timer = arm();
        this.#lastMessageAt = Date.now();
        this.#apply(type, data);
        this.#onChange();
      }
    } finally {
      clearTimeout(timer);
    }
  }

  #apply(type, data) {
    if (type === "board") this.board = data;
    if (type === "run") [this.run, this.error] = [data, null];
    if (type === "history") this.history = new History();
    // Each connection starts with `history`. An empty sample leaves a gap in the plots for the time without a connection.
    if (type === "history" && this.samples.length) this.samples.push({ at: this.samples.at(-1).at, nodes: {} });
    if (type === "history" || type === "events") this.history.add(data);
    if (type === "usage") {
      const at = Date.parse(data.at);
      this.#skew = at - Date.now();
      this.samples = [...this.samples.filter((sample) => sample.at > at - MAX_SPAN), { at, nodes: data.nodes }];
    }
  }
}
