// Draws one track of the timeline: a bar for each state that a process was in, and a mark for each alarm.

import { h } from "./dom.js";
import { duration, moment, tone } from "./format.js";
import { describe } from "./history.js";

export function timeline({ spans, marks }, { from, to }) {
  const place = (time) => (100 * (Math.min(Math.max(time, from), to) - from)) / (to - from);
  const bar = (span) => {
    const [left, right] = [place(span.from), place(span.to ?? to)];
    const [x, width] = [left, Math.max(right - left, 0.6)].map((share) => `${share.toFixed(2)}%`);
    const title = `${span.state} from ${moment(span.from)}, for ${duration((span.to ?? to) - span.from)}`;
    const colour = span.state === "upgrading" ? "busy" : tone(span.state);
    return h("rect", { class: colour, x, width, y: 6, height: 8, rx: 1.5 }, h("title", null, title));
  };
  const mark = (event) =>
    h("svg", { x: `${place(event.at).toFixed(2)}%`, y: 10 },
      h("path", { class: markTone(event), d: "M0-6.5 6.5 0 0 6.5-6.5 0z" },
        h("title", null, `${moment(event.at)} ${event.kind} ${describe(event)}`)));

  const shown = marks.filter((event) => event.at >= from);
  const label = `Timeline. Alarms: ${shown.filter((event) => event.alarm).length}`;
  return h("svg.timeline", { role: "img", "aria-label": label },
    h("line", { x1: 0, x2: "100%", y1: 10, y2: 10 }),
    spans.filter((span) => (span.to ?? to) >= from).map(bar),
    shown.map(mark));
}

function markTone({ kind, alarm }) {
  if (kind === "service-unresponsive") return "warn";
  return alarm ? "bad" : "good";
}
