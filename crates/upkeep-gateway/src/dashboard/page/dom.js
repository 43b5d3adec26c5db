// A minimal virtual DOM. Views describe elements with `h`, and `draw` updates the page to match.
// Elements are reused, which preserves focus and typed text. Strings only become text nodes, never markup.

const SVG = "http://www.w3.org/2000/svg";

export const byId = (id) => document.getElementById(id);

/** Describes an element. Attributes named `on…` are event handlers, and `key` identifies an element among its siblings. */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const names = [...classes, attributes?.class].filter(Boolean).join(" ");
  return { tag, attributes: { ...attributes, class: names || null }, children };
}

/** Renders one of upkeep's own messages, with its backticked parts as `<code>`. */
export const withCode = (text) => text.split("`").map((part, place) => (place % 2 ? h("code", null, part) : part));

/** Describes a link to an exposed service, or returns `null` if the URL is not one for a browser. */
export const serviceLink = (url, text, attributes) =>
  /^https?:\/\//.test(url) ? h("a", { ...attributes, href: url, title: url, target: "_blank", rel: "noopener noreferrer" }, text) : null;

export function draw(parent, ...children) {
  const wanted = children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");
  const ids = wanted.map((child, place) => `${child.tag} ${child.attributes?.key ?? `@${place}`}`);
  const staying = new Set(ids);
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    if (staying.has(node.drawnAs)) kept.set(node.drawnAs, node);
    else node.remove();
  }
  let next = parent.firstChild;
  wanted.forEach((description, place) => {
    const node = kept.get(ids[place]) ?? create(description, parent);
    node.drawnAs = ids[place];
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    if (description.tag) update(node, description);
    else if (node.data !== String(description)) node.data = description;
  });
}

function create({ tag }, parent) {
  if (!tag) return document.createTextNode("");
  return document.createElementNS(tag === "svg" ? SVG : parent.namespaceURI, tag);
}

function update(element, { attributes, children }) {
  const old = element.drawnWith ?? {};
  for (const name in { ...old, ...attributes }) {
    const value = attributes[name];
    if (value === old[name] || name === "key") continue;
    if (name.startsWith("on")) element[name] = value ?? null;
    else if (value == null || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
  element.drawnWith = attributes;
  draw(element, children);
}
