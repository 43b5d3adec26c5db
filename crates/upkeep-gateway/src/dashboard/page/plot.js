// Plots and sparklines of CPU and memory, from the samples received since the page was opened.

import { h } from "./dom.js";
import { duration, percent, size } from "./format.js";

/** The shortest time span of a plot. The span grows to cover all samples. */
const MIN_SPAN = 10_000;

/** `floor` is the smallest maximum of the y axis, so that noise looks flat. */
export const CPU = { name: "CPU", field: "cpu_percent", format: percent, floor: 10 };
export const MEMORY = { name: "Memory", field: "memory_bytes", format: size, floor: 2 ** 23 };

/** `[time, sum]` for each sample, summed over the instances in `names`. The sum is `null` if none has a process. */
function series(samples, names, { field }) {
  const add = (nodes) => (sum, name) => {
    const value = Object.hasOwn(nodes, name) ? nodes[name][field] : null;
    return value == null ? sum : sum + value;
  };
  return samples.map(({ at, nodes }) => [at, names.reduce(add(nodes), null)]);
}

function chart(points, measure) {
  const end = points.at(-1)?.[0] ?? 0;
  const span = Math.max(end - (points.find(([, value]) => value != null)?.[0] ?? end), MIN_SPAN);
  const peak = Math.max(0, ...points.map(([, value]) => value));
  const top = Math.max(peak * 1.25, measure.floor);
  const stretches = [[]];
  for (const [at, value] of points) {
    if (value == null) stretches.push([]);
    else stretches.at(-1).push([100 - (100 * (end - at)) / span, 100 - (100 * value) / top].map((coordinate) => coordinate.toFixed(1)));
  }
  const drawn = stretches.filter((stretch) => stretch.length);
  const svg = h("svg.chart", { class: measure.field, viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
    h("path.area", { d: drawn.map((stretch) => `M${stretch[0][0]},100 ${stretch.join(" ")} V100z`).join("") }),
    h("path.line", { d: drawn.map((stretch) => `M${stretch.join(" ")}`).join("") }));
  const last = points.at(-1)?.[1];
  return { svg, span, peak, value: last == null ? null : measure.format(last) };
}

export function sparkline(samples, name, measure) {
  const { svg, value } = chart(series(samples.slice(-20), [name], measure), measure);
  return value && h("div.spark", null, svg, h("span", null, value));
}

export function plot(samples, names, measure) {
  const { svg, span, peak, value } = chart(series(samples, names, measure), measure);
  return h("figure.plot", null,
    h("figcaption", null,
      h("span.label", null, measure.name),
      h("strong", null, value ?? "–"),
      peak > 0 && h("span.note", null, `peak ${measure.format(peak)}`)),
    svg,
    h("span.note", null, `${duration(span)} ago`));
}
