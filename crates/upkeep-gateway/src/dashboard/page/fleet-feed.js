// The page's copy of a fleet's status, kept current by polling `/dashboard/fleet`.

import { get, pause } from "./api.js";

/** How often to ask, in milliseconds: on the fleet's own page, and when only its tab shows. */
const INTERVALS = { shown: 1000, tab: 10_000 };
const TIMEOUT = 15_000;

export class FleetFeed {
  /** `null` while it cannot be read, so that no host is shown in a state that may have passed. */
  status = null;
  /** Why it cannot be read. */
  error = null;
  /** Whether the server has a fleet: `undefined` until it has said. */
  exists;

  #interval;
  #controller;
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
  }

  close() {
    this.#controller?.abort();
    this.#controller = null;
  }

  async follow(isShown) {
    const interval = isShown ? INTERVALS.shown : INTERVALS.tab;
    if (this.#controller && interval === this.#interval) return;
    // What was read before the page was hidden may be hours old.
    if (!this.#controller) this.status = null;
    this.close();
    this.#interval = interval;
    const { signal } = (this.#controller = new AbortController());
    while (!signal.aborted) {
      const answer = await get("dashboard/fleet", AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT)])).catch(() => null);
      if (signal.aborted) return;
      if (answer) this.exists = Boolean(answer.status ?? answer.error);
      this.status = answer?.status ?? null;
      this.error = answer ? answer.error : "`upkeep serve` is not responding";
      this.#onChange();
      await pause(interval);
    }
  }
}
