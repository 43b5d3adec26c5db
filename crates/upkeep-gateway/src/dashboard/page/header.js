// The top of the page: the list of runs, the daemon's state, and warnings that the data may be stale.

import { concernTone } from "./attention.js";
import { h, withCode } from "./dom.js";
import { clock, link, tone } from "./format.js";

export function runs({ feed: { board }, view }) {
  return board.runs.map(({ run, progress, is_up, is_gateway }) => {
    const concern = board.attention.find((item) => item.run === run);
    const colour = concern ? concernTone(concern.kind) : tone(progress ?? (is_up ? "running" : "stopped"));
    const attributes = { key: run, href: link(run), "aria-current": run === view.run && "page" };
    return h("a", { ...attributes, class: is_gateway && "note" }, h("span.state", { class: colour }, run));
  });
}

export function daemon({ feed }) {
  const driver = feed.error ? null : feed.board?.driver;
  return h("span.state", { class: driver === "active" ? "good" : "bad" }, `daemon ${driver ?? "unknown"}`);
}

export function banners({ feed: { error, board, now } }) {
  const lost = `No contact with \`upkeep serve\`: ${error}.${board ? ` Showing the state at ${clock(now)}.` : ""}`;
  const texts = error ? [lost] : [board?.warning, ...(board?.unreadable ?? [])];
  return texts.filter(Boolean).map((text) => h("p.banner", null, withCode(text)));
}
