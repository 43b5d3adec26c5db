// The table of a run's instances and releases, each with its timeline.

import { h, serviceLink } from "./dom.js";
import { count, duration, link, rank, selects, tone } from "./format.js";
import { CPU, MEMORY, sparkline } from "./plot.js";
import { timeline } from "./timeline.js";

const PAGE = 50;
const SPANS = { "5m": 300_000, "1h": 3_600_000, "24h": 86_400_000, All: null };

/** The instances that match the filter. If they fill several pages, the unhealthy ones come first. */
export function listed({ feed, view }) {
  const words = view.filter.toLowerCase().split(/\s+/);
  const passes = (node) => words.every((word) => `${node.name} ${node.kind} ${node.state}`.toLowerCase().includes(word));
  const nodes = feed.run.status.nodes.filter(passes);
  return nodes.length > PAGE ? nodes.sort((a, b) => rank(a.state) - rank(b.state)) : nodes;
}

export const pageOf = (place) => Math.floor(place / PAGE);

/** The items on the current page of a table, and the bar that turns its pages. */
export function paged({ view, change }, items, noun) {
  const last = pageOf(Math.max(items.length - 1, 0));
  const current = Math.min(view.page, last);
  const turn = (text, to) =>
    h("button", { type: "button", disabled: to < 0 || to > last, onclick: () => change({ page: to }) }, text);
  const pager = last > 0 && h("div.bar.pager", { key: "pager" },
    h("span.note", null, `Page ${current + 1} of ${last + 1}, ${count(items.length, noun)}`),
    turn("Previous", current - 1), turn("Next", current + 1));
  return { shown: items.slice(current * PAGE, (current + 1) * PAGE), pager };
}

export function table(page) {
  const { feed, view, change } = page;
  const nodes = listed(page);
  const { shown, pager } = paged(page, nodes, "node");
  const period = periodOf(page);
  const heading = (text, name) => h("th", { class: name, scope: "col" }, text);
  return [
    h("div.bar", null,
      h("h2", null, "Nodes"),
      h("input", { id: "filter", type: "search", placeholder: "Filter", "aria-label": "Filter nodes", oninput: (event) => change({ filter: event.target.value, page: 0 }) }),
      h("div.choices", { role: "group", "aria-label": "Span of the timeline" }, Object.keys(SPANS).map((span) =>
        h("button", { type: "button", "aria-pressed": String(span === view.span), onclick: () => change({ span }) }, span)))),
    h("table", null,
      h("thead", null, h("tr", null,
        heading("Name", "name"), heading("State", "status"), heading("Uptime", "uptime"), heading("Restarts", "restarts"),
        heading("CPU", "cpu"), heading("Memory", "memory"),
        heading(h("div", null, h("span", null, `${duration(period.to - period.from)} ${period.isOver ? "long" : "ago"}`), h("span", null, period.isOver ? "end" : "now")), "past"))),
      h("tbody", null,
        shown.map((node) => nodeRow(page, node, period)),
        feed.run.status.releases.map((release) => releaseRow(page, release, period)))),
    !nodes.length && h("p.empty", null, view.filter ? "No node matches." : "This run has no nodes."),
    pager,
  ];
}

function periodOf({ feed: { run, history: { events }, now }, view }) {
  const isOver = run.status.progress != null && run.status.progress !== "running" && events.length > 0;
  const to = isOver ? events.at(-1).at : now;
  const span = SPANS[view.span] ?? Math.max(to - (events[0]?.at ?? to), 1000);
  return { from: to - span, to, isOver };
}

function nodeRow({ feed, view }, node, period) {
  const { name, state, started_at, restarts } = node;
  const isChosen = view.node != null && selects(view.node, name);
  const href = link(view.run, view.node !== name && name);
  const started = started_at && Date.parse(started_at);
  // The instance may have no track, because the feed sends only recent events.
  const track = feed.history.nodes.get(name) ?? { spans: started ? [{ state, from: started, to: null }] : [], marks: [] };
  return h("tr", { key: name, "data-node": name, class: isChosen && "chosen", onclick: (event) => event.target.closest("a") || location.assign(href) },
    h("th.name", { scope: "row" }, h("a", { href, title: name, "aria-current": isChosen }, name), node.kind !== "service" && h("span.tag", null, node.kind),
      serviceLink(node.url, "open", { class: "tag" })),
    h("td.status", { title: node.reason }, h("span.state", { class: tone(state) }, state)),
    h("td.uptime", null, started && duration(feed.now - started)),
    h("td.restarts", { class: !restarts && "note" }, restarts),
    h("td.cpu", null, sparkline(feed.samples, name, CPU)),
    h("td.memory", null, sparkline(feed.samples, name, MEMORY)),
    h("td.past", null, timeline(track, period)));
}

const UPGRADE_TONES = { SUCCESS: "good", ROLLED_BACK: "warn", IN_PROGRESS: "busy", SWAPPED: "busy", ROLLING_BACK: "warn" };

function releaseRow({ feed }, { name, current, last_upgrade: last }, period) {
  return h("tr.release", { key: `release ${name}` },
    h("th.name", { scope: "row" }, h("span", { title: name }, name), h("span.tag", null, "release")),
    h("td.status", { title: current }, current ?? "none"),
    h("td.upgrade", { colspan: 4, title: last?.detail },
      last && [h("span.note", null, `to ${last.target_version}`), h("span.state", { class: UPGRADE_TONES[last.status] ?? "bad" }, last.status)]),
    h("td.past", null, timeline(feed.history.releases.get(name) ?? { spans: [], marks: [] }, period)));
}
