// Formats figures, times and states for display, and builds the page's links.

const TONES = {
  running: "good",
  done: "done",
  starting: "busy",
  stopping: "busy",
  waiting: "held",
  silent: "warn",
  exited: "warn",
  crashed: "bad",
  failed: "bad",
};

const WORST_FIRST = ["bad", "warn", "busy", "held", "good", "done", "idle"];

/** The CSS class that colours a state. */
export const tone = (state) => TONES[state] ?? "idle";

export const rank = (state) => WORST_FIRST.indexOf(tone(state));

export const worst = (states) => states.reduce((a, b) => (rank(b) < rank(a) ? b : a));

export function duration(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days}d ${hours % 24}h`;
  if (hours) return `${hours}h ${minutes % 60}m`;
  return minutes ? `${minutes}m ${seconds % 60}s` : `${seconds}s`;
}

export function size(bytes) {
  const [unit, name] = bytes >= 2 ** 30 ? [2 ** 30, "GiB"] : [2 ** 20, "MiB"];
  return `${(bytes / unit).toFixed(bytes < 10 * unit ? 1 : 0)} ${name}`;
}

export const percent = (value) => `${value.toFixed(value && value < 0.95 ? 1 : 0)}%`;

const CLOCK = new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" });
const DATE = new Intl.DateTimeFormat([], { month: "short", day: "numeric" });

export const clock = (time) => CLOCK.format(new Date(time));

/** A time of day, with the date unless that is today. */
export function moment(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? clock(date) : `${DATE.format(date)} ${clock(date)}`;
}

export function exit({ code, signal }) {
  if (code != null) return `code ${code}`;
  return signal == null ? "unknown status" : `signal ${signal}`;
}

export const count = (number, word) => `${number.toLocaleString()} ${word}${number === 1 ? "" : "s"}`;

/** The node that an instance belongs to: `web` for `web#2`. */
export const nodeOf = (instance) => instance.split("#")[0];

export const selects = (name, instance) => name === instance || name === nodeOf(instance);

/** The URL fragment that selects a run, or one of its nodes. */
export const link = (...names) => `#/${names.filter(Boolean).map(encodeURIComponent).join("/")}`;
