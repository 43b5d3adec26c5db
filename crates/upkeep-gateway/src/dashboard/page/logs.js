// The pane of live log output. Lines are only appended, so the pane uses the DOM directly instead of `draw`.

import { pieces } from "./ansi.js";
import { path, pause, stream } from "./api.js";
import { clock, nodeOf } from "./format.js";

/** How many lines the pane keeps, and how many characters of each. */
const MAX_LINES = 1000;
const MAX_LENGTH = 2000;

/** How many past lines to show at first. */
const TAIL = 200;

/** Above this many lines or characters per second, the pane skips lines. */
const FLOOD = { lines: 500, length: 500_000 };

export class LogPane {
  #pane;
  #pace;
  #controller;
  #url = null;
  #isLabelled = false;
  #search = "";
  /** Lines to show in the next animation frame, and whether they replace the current content. */
  #queue = [];
  #replaces = false;
  #isScheduled = false;
  /** True while the user has scrolled up. New lines are then held back. */
  #isPaused = false;
  #top = 0;

  constructor(pane, pace) {
    [this.#pane, this.#pace] = [pane, pace];
    new ResizeObserver(() => this.#isPaused || pane.scrollTo(0, pane.scrollHeight)).observe(pane);
    pane.addEventListener("scroll", () => this.#scrolled(), { passive: true });
  }

  close() {
    this.#controller?.abort();
    this.#url = null;
    this.#pace.textContent = "";
  }

  /** Shows the output of a run, or of one of its nodes. `instances` is how many logs that covers. */
  follow(run, node, instances) {
    const lines = Math.ceil(TAIL / Math.max(instances, 1));
    const url = `${path(run, "logs")}?lines=${lines}${node ? `&node=${encodeURIComponent(node)}` : ""}`;
    if (url === this.#url) return;
    this.close();
    [this.#url, this.#isLabelled, this.#queue, this.#isPaused] = [url, instances > 1, [], false];
    this.#pane.replaceChildren();
    this.#controller = new AbortController();
    this.#reconnect(url, lines * instances, this.#controller.signal);
  }

  search(text) {
    this.#search = text;
    for (const row of this.#pane.children) this.#applySearch(row);
    this.#pane.scrollTop = this.#pane.scrollHeight;
  }

  /** Reconnects until aborted. Each connection starts near the end of the log, which is how a flood is skipped. */
  async #reconnect(url, backlog, signal) {
    while (!signal.aborted) {
      const pace = await this.#listen(url, backlog, signal).catch(() => "Not connected");
      if (!signal.aborted) this.#pace.textContent = pace ?? "";
      await pause(1000);
    }
  }

  async #listen(url, backlog, signal) {
    let [isFirst, since, lines, length] = [true, performance.now(), -backlog, 0];
    const clearNotice = setTimeout(() => signal.aborted || (this.#pace.textContent = ""), 1500);
    try {
      for await (const [, page] of stream(url, signal)) {
        if (performance.now() - since > 1000) [since, lines, length] = [performance.now(), Math.min(lines, 0), 0];
        if (isFirst) [this.#queue, this.#replaces] = [[], true];
        this.#queue = this.#queue.concat(page.lines).slice(-MAX_LINES);
        this.#schedule();
        isFirst = false;
        lines += page.lines.length;
        if (lines > 0) length += page.lines.reduce((sum, entry) => sum + entry.line.length, 0);
        if (lines > FLOOD.lines || length > FLOOD.length || page.missed_bytes) {
          this.#queue = this.#queue.slice(-TAIL);
          return "Too fast: skipping lines";
        }
      }
    } finally {
      clearTimeout(clearNotice);
    }
  }

  #schedule() {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    requestAnimationFrame(() => {
      this.#isScheduled = false;
      this.#flush();
    });
  }

  /** Only scrolling up pauses the pane. Being away from the end is not enough, because resizing causes that too. */
  #scrolled() {
    const { scrollTop, scrollHeight, clientHeight } = this.#pane;
    const isAtEnd = scrollHeight - scrollTop - clientHeight < 2;
    [this.#isPaused, this.#top] = [!isAtEnd && (this.#isPaused || scrollTop < this.#top), scrollTop];
    this.#schedule();
  }

  #flush() {
    const pane = this.#pane;
    if (this.#isPaused || !(this.#queue.length || this.#replaces)) return;
    if (this.#replaces) pane.replaceChildren();
    pane.append(...this.#queue.map((line) => this.#row(line)));
    while (pane.childElementCount > MAX_LINES) pane.firstChild.remove();
    [this.#queue, this.#replaces] = [[], false];
    pane.scrollTop = pane.scrollHeight;
    this.#top = pane.scrollTop;
  }

  #row({ ts, node, stream, line }) {
    const text = element("span", "text");
    for (const piece of pieces(line.length > MAX_LENGTH ? `${line.slice(0, MAX_LENGTH)}…` : line)) {
      Object.assign(text.appendChild(element("span", "", piece.text)).style, piece.style);
    }
    const label = this.#isLabelled ? [element("b", `hue-${hue(node)}`, node)] : [];
    const row = element("div", `line ${stream}`, element("time", "", clock(ts)), ...label, text);
    this.#applySearch(row);
    return row;
  }

  #applySearch(row) {
    row.hidden = this.#search !== "" && !row.textContent.toLowerCase().includes(this.#search);
  }
}

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const hue = (name) => [...nodeOf(name)].reduce((sum, char) => sum + char.codePointAt(), 0) % 5;
