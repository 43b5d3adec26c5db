// The fleet's page: each project's latest rollout, and the hosts with those in trouble first.

import { h, withCode } from "./dom.js";
import { count, duration, moment } from "./format.js";
import { paged } from "./table.js";

/** A run's link starts with `#/`, so no run can have this one. */
export const FLEET_LINK = "#fleet";

/** How much a host needs to be looked at, most urgent first: its words, its tone, and the test for it. */
const STANDINGS = [
  ["in trouble", "bad", (host) => host.problems.length > 0],
  ["unreachable", "bad", (host) => host.state === "unreachable" && host.joined],
  ["on another version", "warn", (host) => host.drift.length > 0],
  ["not joined", "idle", (host) => !host.joined],
  ["healthy", "good", () => true],
].map(([words, tone, applies], rank) => ({ words, tone, applies, rank }));

const standing = (host) => STANDINGS.find(({ applies }) => applies(host));

const ROLLOUT_TONES = { running: "busy", "awaiting-approval": "held", paused: "warn", succeeded: "good", cancelled: "idle", superseded: "idle" };

/** The states of a host in a rollout, in their order along the progress bar. */
const STEP_TONES = {
  succeeded: "good",
  "taken-back": "done",
  failed: "bad",
  "take-back-failed": "bad",
  "taking-back": "warn",
  "take-back-pending": "warn",
  working: "busy",
  abandoned: "held",
  skipped: "held",
  waiting: "idle",
};

/** How many of a rollout's hosts have their failure spelled out. */
const MAX_FAILURES = 5;

const words = (state) => state.replaceAll("-", " ");
const ago = (time, { at }) => `${duration(Date.parse(at) - Date.parse(time))} ago`;
const byUrgency = (hosts) => hosts.toSorted((a, b) => standing(a).rank - standing(b).rank);
const tally = (parts) => h("div.tally", null, parts.map(({ tone, words, number }) => h("span.state", { class: tone }, `${number.toLocaleString()} ${words}`)));

export function fleetTab({ fleet: { exists, status, error }, view }) {
  const worst = status && byUrgency(status.hosts)[0];
  const tone = error ? "bad" : worst ? standing(worst).tone : "idle";
  return exists && h("a", { key: FLEET_LINK, href: FLEET_LINK, "aria-current": view.isFleet && "page" }, h("span.state", { class: tone }, "Fleet"));
}

export function fleetPage(page) {
  const { exists, status, error } = page.fleet;
  if (error) return concern("bad", "The fleet cannot be read, so the state of its hosts is unknown", error);
  if (exists === false) return h("p.empty", null, withCode("There is no fleet here. `upkeep serve --fleet FOLDER` names one."));
  return status && [
    status.rebuilding && concern("warn", "NATS has just lost its storage", "The hosts are reporting again."),
    status.rollouts.map((each) => rollout(each, status)),
    hosts(page, status),
  ];
}

const concern = (tone, title, text) =>
  h("article.concern", { key: title, class: tone }, h("div.what", null, h("h2", null, title), h("p", null, withCode(text))));

function rollout({ project, kind, release, version, on, state, detail, started_at, finished_at, hosts }, status) {
  const parts = Object.entries(STEP_TONES)
    .map(([step, tone]) => ({ tone, words: words(step), number: hosts.filter((host) => host.state === step).length }))
    .filter(({ number }) => number > 0);
  const startOf = (place) => parts.slice(0, place).reduce((sum, { number }) => sum + number, 0);
  const title = [`${project}:`, words(kind), release && `of ${release}`, version && `to ${version}`].filter(Boolean).join(" ");
  const when = finished_at ? `ended ${ago(finished_at, status)}` : `started ${ago(started_at, status)}`;
  const failures = hosts.filter((host) => host.failure).sort((a, b) => b.needs_person - a.needs_person);
  return h("article.card.rollout", { key: `rollout ${project}`, "data-project": project },
    h("div.bar", null,
      h("span.state", { class: ROLLOUT_TONES[state] ?? "bad" }, words(state)),
      h("h2", null, title, h("span.note", null, [on && `on ${on}`, when].filter(Boolean).join(" · "))),
      tally(parts)),
    h("svg.progress", { viewBox: `0 0 ${hosts.length} 1`, preserveAspectRatio: "none", "aria-hidden": "true" },
      parts.map(({ tone, number }, place) => h("rect", { class: tone, x: startOf(place), width: number, height: 1 }))),
    h("p", null, withCode(detail)),
    failures.slice(0, MAX_FAILURES).map((host) => h("p", null, h("strong", null, `${host.name} ${host.failure}: `), withCode(host.detail))));
}

function hosts(page, status) {
  const terms = page.view.hostFilter.toLowerCase().split(/\s+/);
  const text = (host) => [host.name, host.state, standing(host).words, labels(host), versions(host)].join(" ").toLowerCase();
  const all = byUrgency(status.hosts);
  const listed = all.filter((host) => terms.every((term) => text(host).includes(term)));
  const { shown, pager } = paged(page, listed, "host");
  const parts = STANDINGS.map((each) => ({ ...each, number: all.filter((host) => standing(host) === each).length }));
  const oninput = (event) => page.change({ hostFilter: event.target.value, page: 0 });
  const heading = (text, name) => h("th", { class: name, scope: "col" }, text);
  return h("article.card", { key: "hosts" },
    h("div.bar", null,
      h("h2", null, status.name, h("span.note", null, count(all.length, "host"))),
      tally(parts.filter(({ number }) => number > 0)),
      h("input", { id: "host-filter", type: "search", value: page.view.hostFilter, placeholder: "Filter", "aria-label": "Filter hosts", oninput })),
    h("div.squares", { "aria-hidden": "true" }, status.hosts.map((host) => h("span", { key: host.name, class: standing(host).tone, title: `${host.name}: ${standing(host).words}` }))),
    h("table.hosts", null,
      h("thead", null, h("tr", null,
        heading("Host", "name"), heading("State", "status"), heading("Running", "services"),
        heading("Version", "versions"), heading("Labels", "labels"), heading("Note", "notes"))),
      h("tbody", null, shown.map((host) => hostRow(host, status)))),
    !listed.length && h("p.empty", null, all.length ? "No host matches." : withCode("`upkeep fleet invite NAME` invites a host.")),
    pager);
}

const labels = (host) => Object.entries(host.labels).map(([key, value]) => `${key}=${value}`).join(" ");
const versions = (host) => host.releases.filter(({ version }) => version).map(({ release, version }) => `${release}=${version}`).join(" ");

function hostRow(host, status) {
  const { tone } = standing(host);
  const isOnline = host.state === "online";
  return h("tr", { key: host.name, "data-host": host.name },
    h("th.name", { scope: "row", title: host.name }, host.name),
    h("td.status", null, h("span.state", { class: tone }, host.state)),
    h("td.services", null, isOnline && `${host.services_running}/${host.services_wanted}`),
    h("td.versions", null, versions(host)),
    h("td.labels.note", { title: labels(host) }, labels(host)),
    h("td.notes", { class: host.joined ? tone : "note" }, (isOnline ? [...host.problems, ...host.drift] : [silence(host, status)]).map((text) => h("p", null, withCode(text)))));
}

function silence({ last_report_at: last, joined }, status) {
  if (last) return `last report ${ago(last, status)}, at ${moment(last)}`;
  return joined ? "no report since NATS lost its storage" : "invited, and has never reported";
}
