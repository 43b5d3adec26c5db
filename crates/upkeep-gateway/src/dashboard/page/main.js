// The dashboard's entry point: navigation, keyboard shortcuts, and when to redraw.
//
// `feed` holds the server's state, and `view` holds the user's choices. Most other modules describe
// one part of the page from those two.

import { token } from "./api.js";
import { attention } from "./attention.js";
import { detail, events } from "./detail.js";
import { byId, draw, h, withCode } from "./dom.js";
import { Feed } from "./feed.js";
import { FleetFeed } from "./fleet-feed.js";
import { FLEET_LINK, fleetPage, fleetTab } from "./fleet.js";
import { link, selects } from "./format.js";
import { graph } from "./graph.js";
import { banners, daemon, runs } from "./header.js";
import { LogPane } from "./logs.js";
import { listed, pageOf, table } from "./table.js";

const view = { run: null, node: null, filter: "", page: 0, span: "All", tab: "Logs", search: "", showsAll: false, isFleet: false, hostFilter: "" };
const feed = new Feed(change);
const fleet = new FleetFeed(change);
const page = { feed, fleet, view, change };
const logs = new LogPane(byId("logs"), byId("pace"));
let isScheduled = false;

function change(choices) {
  Object.assign(view, choices);
  if (isScheduled) return;
  isScheduled = true;
  requestAnimationFrame(() => {
    isScheduled = false;
    connect();
    render();
  });
}

/** Opens or closes the streams. A hidden page holds none, so the server samples nothing for it. */
function connect() {
  const isWatched = token.get() && !document.hidden;
  if (!view.run && !view.isFleet && feed.board?.runs.some((run) => !run.is_gateway)) {
    view.run = feed.board.runs[0].run;
    history.replaceState(null, "", link(view.run));
  }
  if (isWatched) feed.follow(view.run);
  else feed.close();
  if (isWatched) fleet.follow(view.isFleet);
  else fleet.close();
  const instances = feed.run?.status.nodes.filter((node) => !view.node || selects(view.node, node.name));
  if (isWatched && instances && view.tab === "Logs") logs.follow(view.run, view.node, instances.length);
  else logs.close();
}

function render() {
  const isSignedIn = Boolean(token.get());
  document.title = [view.isFleet ? "Fleet" : view.run, "upkeep"].filter(Boolean).join(" · ");
  document.body.classList.toggle("stale", !feed.isLive);
  byId("sign-in").hidden = isSignedIn;
  draw(byId("banners"), isSignedIn && banners(page));
  draw(byId("daemon"), isSignedIn && feed.board && daemon(page));
  draw(byId("runs"), isSignedIn && feed.board && [fleetTab(page), runs(page)]);
  byId("fleet").hidden = !isSignedIn || !view.isFleet;
  draw(byId("fleet"), !byId("fleet").hidden && fleetPage(page));

  byId("empty").hidden = !isSignedIn || view.isFleet || feed.run !== null;
  draw(byId("empty"), view.run
    ? `${view.run} is not an active or recently finished run.`
    : withCode("Nothing has been started yet. Run `upkeep up` in a project to see it here."));
  document.querySelector("main").hidden = !isSignedIn || view.isFleet || !feed.board;
  // This list covers all runs, so it is shown even if the selected run is gone.
  draw(byId("attention"), feed.board && attention(page));
  for (const card of document.querySelectorAll("main .card")) card.hidden = !feed.run;
  if (!feed.run) return;

  const tab = (name) =>
    h("button", { type: "button", "aria-pressed": String(name === view.tab), onclick: () => change({ tab: name }) }, name);
  draw(byId("graph"), graph(page));
  draw(byId("nodes"), table(page));
  draw(byId("detail"), detail(page));
  draw(byId("tabs"), ["Logs", "Events"].map(tab));
  draw(byId("events"), view.tab === "Events" && events(page));
  [byId("logs").hidden, byId("events").hidden] = [view.tab !== "Logs", view.tab !== "Events"];
}

function navigate() {
  if (location.hash.startsWith("#token=")) {
    token.set(location.hash);
    history.replaceState(null, "", link());
    feed.close();
  }
  // `URLSearchParams` decodes any text, whereas `decodeURIComponent` throws on a bad escape.
  const [run, node] = location.hash.split("/").slice(1).map((part) => new URLSearchParams(`name=${part}`).get("name"));
  change({ run: run || null, node: node || null, page: run === view.run ? view.page : 0, isFleet: location.hash === FLEET_LINK });
  // In the one-column layout, the details are below the table.
  if (node && matchMedia("(max-width: 1099px)").matches) byId("detail").scrollIntoView({ behavior: "smooth" });
}

function step(by) {
  const nodes = feed.run ? listed(page) : [];
  const place = nodes.findIndex((node) => view.node && selects(view.node, node.name)) + by;
  if (!nodes[place]) return;
  location.replace(link(view.run, nodes[place].name));
  change({ node: nodes[place].name, page: pageOf(place) });
  requestAnimationFrame(() => document.querySelector("tr.chosen a")?.focus());
}

const KEYS = {
  j: () => step(1),
  k: () => step(-1),
  f: () => byId(view.isFleet ? "host-filter" : "filter")?.focus(),
  "/": () => byId("search").focus(),
  Escape: () => view.isFleet || location.assign(link(view.run)),
};

addEventListener("keydown", (event) => {
  const isForOthers = event.ctrlKey || event.metaKey || event.altKey || byId("toast").matches(":popover-open");
  if (event.target.matches("input")) {
    if (event.key === "Escape" && !event.target.value) event.target.blur();
  } else if (event.key in KEYS && !isForOthers) {
    event.preventDefault();
    KEYS[event.key]();
  }
});

byId("search").addEventListener("input", ({ target }) => {
  change({ search: target.value.toLowerCase() });
  logs.search(view.search);
});

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  token.set(event.target.elements.token.value);
  event.target.reset();
  change();
});

const root = document.documentElement;
root.style.colorScheme = localStorage.getItem("upkeep.theme") ?? "";
byId("theme").addEventListener("click", () => {
  // A second click goes back to following the system's theme.
  const other = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  root.style.colorScheme = root.style.colorScheme === other ? "" : other;
  localStorage.setItem("upkeep.theme", root.style.colorScheme);
});

addEventListener("hashchange", navigate);
// A hidden page gets no animation frames, so `change` alone would never close its streams.
document.addEventListener("visibilitychange", () => (document.hidden ? connect() : change()));
navigate();
