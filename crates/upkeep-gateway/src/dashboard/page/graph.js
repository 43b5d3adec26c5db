// Draws a run's dependency graph with live states. A graph that is too large to read becomes a grid of squares.

import { h } from "./dom.js";
import { count, link, nodeOf, rank, tone, worst } from "./format.js";
import { layout } from "./layout.js";

const MAX_BOXES = 48;
const MAX_SQUARES = 2000;
const BOX = { width: 132, height: 42, gapX: 38, gapY: 12, letters: 14 };

/** Caches the description by run, because most redraws are for a new sample and leave the run unchanged. */
const drawn = new WeakMap();

export function graph({ feed: { run }, view }) {
  if (!drawn.has(run) || drawn.get(run).node !== view.node) {
    drawn.set(run, { node: view.node, description: describe(run, view.node) });
  }
  return drawn.get(run).description;
}

function describe({ status, needs }, selected) {
  const groups = Map.groupBy(status.nodes, (node) => nodeOf(node.name));
  const needsOf = (name) => (Object.hasOwn(needs, name) ? needs[name] : []);
  const chosen = selected && nodeOf(selected);
  const isNear = (name) => name === chosen || needsOf(name).includes(chosen) || needsOf(chosen).includes(name);
  const isLarge = groups.size > MAX_BOXES;
  const boxed = [...groups.keys()].filter((name) => !isLarge || (chosen && isNear(name)));
  const tally = [...Map.groupBy(status.nodes, (node) => node.state)].sort(([a], [b]) => rank(a) - rank(b));
  return [
    h("div.bar", null,
      h("h2", null, "Graph"),
      h("div.tally", null, tally.map(([state, nodes]) =>
        h("span.state", { class: tone(state) }, `${nodes.length.toLocaleString()} ${state}`)))),
    isLarge && squares(status, selected),
    boxed.length > (isLarge ? 1 : 0) && boxed.length <= MAX_BOXES &&
      boxes(status.run, groups, layout(new Map(boxed.map((name) => [name, needsOf(name)]))), chosen),
  ];
}

function boxes(run, groups, { columns, edges }, chosen) {
  const [stepX, stepY] = [BOX.width + BOX.gapX, BOX.height + BOX.gapY];
  const rows = Math.max(...columns.map((column) => column.length));
  const places = new Map(columns.flatMap((column, x) =>
    column.map((name, y) => [name, { x: x * stepX, y: (y + (rows - column.length) / 2) * stepY }])));

  const edge = ([need, user]) => {
    const [a, b] = [places.get(need), places.get(user)];
    const [left, right, y1, y2] = [a.x + BOX.width, b.x - 1, a.y + BOX.height / 2, b.y + BOX.height / 2];
    const bend = right - BOX.gapX;
    const d = `M${left},${y1} H${bend} C${bend + 18},${y1} ${right - 24},${y2} ${right - 5},${y2} h4 m-4,-3.5 l4,3.5 -4,3.5`;
    const isUnmet = groups.get(user).some((node) => node.waiting_for.includes(need));
    return h("path.edge", { d, class: [isUnmet && "unmet", [need, user].includes(chosen) && "chosen"].filter(Boolean).join(" ") });
  };
  const box = ([name, { x, y }]) => {
    const nodes = groups.get(name);
    const state = worst(nodes.map((node) => node.state));
    const share = nodes.length > 1 ? `${nodes.filter((node) => node.state === state).length} of ${nodes.length} ` : "";
    const kind = nodes[0].kind === "service" || share ? "" : `${nodes[0].kind} · `;
    const attributes = { key: name, class: tone(state), "aria-current": name === chosen, "aria-label": `${name}: ${share}${state}` };
    return h("a.box", { ...attributes, href: link(run, name !== chosen && name) },
      h("title", null, name),
      h("rect", { x, y, width: BOX.width, height: BOX.height, rx: 8 }),
      h("circle", { cx: x + 15, cy: y + 14.5, r: 4 }),
      h("text.name", { x: x + 26, y: y + 18.5 }, name.length > BOX.letters ? `${name.slice(0, BOX.letters - 1)}…` : name),
      h("text.note", { x: x + 26, y: y + 33 }, kind + share + state));
  };
  const [width, height] = [columns.length * stepX - BOX.gapX + 4, rows * stepY - BOX.gapY + 4];
  return h("div.canvas", { key: "boxes" },
    h("svg", { viewBox: `-2 -2 ${width} ${height}`, width, height }, edges.map(edge), [...places].map(box)));
}

/** Hidden from keyboards and screen readers, which reach the same nodes through the table. */
function squares({ run, nodes }, selected) {
  const square = ({ name, state }) =>
    h("a", { key: name, class: tone(state), href: link(run, name), title: `${name}: ${state}`, tabindex: -1, "aria-current": name === selected });
  return h("div.squares", { key: "squares", "aria-hidden": "true" },
    nodes.slice(0, MAX_SQUARES).map(square),
    nodes.length > MAX_SQUARES && h("span.note", null, `and ${count(nodes.length - MAX_SQUARES, "other")}`));
}
