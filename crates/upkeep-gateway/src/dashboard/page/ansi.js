// Splits a log line into styled pieces of text. Of the ANSI escapes, only colours and emphasis take effect.

/** A CSI sequence (captures its parameters and final letter), an OSC string such as a window title, or a charset reset. */
const ESCAPE = /\x1b(?:\[([0-?]*)[ -/]*([@-~])|\][^\x07\x1b]*(?:\x07|\x1b\\)|\(B)/g;

/** Control characters except tab, and Unicode's bidirectional overrides. */
const INVISIBLE = /[\0-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

const EMPHASES = {
  1: { fontWeight: "600" },
  2: { opacity: "0.65" },
  3: { fontStyle: "italic" },
  4: { textDecoration: "underline" },
  22: { fontWeight: "", opacity: "" },
  23: { fontStyle: "" },
  24: { textDecoration: "" },
  39: { color: "" },
  49: { backgroundColor: "" },
};

/** Returns `{ text, style }` for each piece of `line`. */
export function pieces(line) {
  const found = [];
  let [style, from] = [{}, 0];
  const take = (to) => to > from && found.push({ text: visible(line.slice(from, to)), style });
  for (const match of line.matchAll(ESCAPE)) {
    take(match.index);
    from = match.index + match[0].length;
    if (match[2] === "m") style = restyle(style, match[1].split(/[;:]+/).map(Number));
  }
  take(line.endsWith("\r") ? line.length - 1 : line.length);
  return found;
}

/** Shows control characters as symbols. Unicode has one for each of the first 32. */
const visible = (text) => text.replace(INVISIBLE, (char) => (char < " " ? String.fromCharCode(0x2400 + char.charCodeAt()) : "\ufffd"));

function restyle(style, codes) {
  while (codes.length) {
    const code = codes.shift();
    const [tens, unit] = [Math.floor(code / 10), code % 10];
    const property = { 3: "color", 9: "color", 4: "backgroundColor", 10: "backgroundColor" }[tens];
    if (code === 0) style = {};
    else if (code in EMPHASES) style = { ...style, ...EMPHASES[code] };
    else if (property) {
      const colour = unit === 8 ? extended(codes) : indexed(unit);
      // Backgrounds are only tinted, and text is mixed with the theme's text colour, so any line is legible in both themes.
      const mixed = property === "color" ? "75%, var(--text)" : "25%, transparent";
      style = { ...style, [property]: `color-mix(in srgb, ${colour} ${mixed})` };
    }
  }
  return style;
}

const extended = (codes) => (codes.shift() === 5 ? indexed(codes.shift()) : `rgb(${codes.splice(0, 3).join(" ")})`);

function indexed(index) {
  if (index < 16) return `var(--ansi-${index % 8})`;
  const level = (step) => (Math.floor((index - 16) / step) % 6) * 51;
  const rgb = index < 232 ? [36, 6, 1].map(level) : Array(3).fill((index - 232) * 10 + 8);
  return `rgb(${rgb.join(" ")})`;
}
