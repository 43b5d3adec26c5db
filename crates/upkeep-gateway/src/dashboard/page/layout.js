// Lays out a dependency graph in columns, with each node to the right of the nodes that it needs.

/** Nodes with no edges are spread over at least this many columns. */
const MIN_COLUMNS = 4;

/** Takes a map from each node to its needs, and returns `{ columns, edges }`. Edges implied by other edges are omitted. */
export function layout(allNeeds) {
  const names = [...allNeeds.keys()];
  const direct = (name) => allNeeds.get(name).filter((need) => allNeeds.has(need));
  const below = memo((name) => new Set(direct(name).flatMap((need) => [need, ...below(need)])));
  const needs = memo((name) => direct(name).filter((need) => !direct(name).some((other) => below(other).has(need))));
  const users = memo((name) => names.filter((user) => needs(user).includes(name)));
  const depth = memo((name) => Math.max(-1, ...needs(name).map(depth)) + 1);
  // Each node goes just left of the first node that needs it, which keeps edges short.
  const column = memo((name) => (users(name).length ? Math.min(...users(name).map(column)) - 1 : depth(name)));
  const isAlone = (name) => !needs(name).length && !users(name).length;

  const columns = [];
  for (const name of names.filter((node) => !isAlone(node))) (columns[column(name)] ??= []).push(name);
  reduceCrossings(columns, needs, users);
  for (const name of names.filter(isAlone)) {
    if (columns.length < MIN_COLUMNS) columns.push([name]);
    else columns.reduce((a, b) => (b.length < a.length ? b : a)).push(name);
  }
  return { columns, edges: names.flatMap((name) => needs(name).map((need) => [need, name])) };
}

/** Reduces edge crossings: sorts each column by the average row of its nodes' neighbours, in three sweeps. */
function reduceCrossings(columns, needs, users) {
  const rows = new Map();
  const number = (column) => column.forEach((name, row) => rows.set(name, row - column.length / 2));
  columns.forEach(number);
  for (const neighbours of [needs, users, needs]) {
    const pull = (name) => {
      const others = neighbours(name).length ? neighbours(name) : [name];
      return others.reduce((sum, other) => sum + rows.get(other), 0) / others.length;
    };
    for (const column of neighbours === needs ? columns : columns.toReversed()) {
      number(column.sort((a, b) => pull(a) - pull(b)));
    }
  }
}

function memo(compute) {
  const known = new Map();
  return (key) => known.get(key) ?? known.set(key, compute(key)).get(key);
}
