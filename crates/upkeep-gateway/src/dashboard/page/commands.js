// The buttons and forms that send commands. A refusal is shown at once in a toast; success shows up through the feed.

import { path, post, token } from "./api.js";
import { byId, draw, h, withCode } from "./dom.js";

async function sendCommand(url, body) {
  const toast = byId("toast");
  toast.hidePopover();
  try {
    await post(url, body);
  } catch (error) {
    draw(toast, error.status ? withCode(error.message) : "The server did not respond. The command may or may not have been carried out.");
    toast.showPopover();
  }
}

const canCommand = (feed) => feed.isLive && !token.isReadOnly();

/** Ignores the second click of a double click: by then another button may have moved under the pointer. */
const isRepeated = (click) => click.detail > 1;

/** For each button's label, the last part of its API route. */
const ROUTES = {
  Start: "start?detach=true",
  Restart: "restart?detach=true",
  Stop: "stop?detach=true",
  "Stop this run": "stop?detach=true&this_run=true",
  "Stop and end schedule": "stop?detach=true",
};

const whyDisabled = () => token.isReadOnly() && "This link is read-only";

/** A button that sends the command `verb`, which is a key of `ROUTES`. */
export function command({ feed }, verb, run, node) {
  const onclick = (click) => isRepeated(click) || sendCommand(`${path(run, "nodes", node)}/${ROUTES[verb]}`);
  return h("button", { key: verb, type: "button", disabled: !canCommand(feed), title: whyDisabled(), "aria-label": `${verb} ${node}`, onclick }, verb);
}

/** The form that opens a gate, or replies to a node's question (a surface). */
export function answer({ feed }, { run, node, surface }) {
  const onsubmit = (event) => {
    event.preventDefault();
    const text = event.target.elements.text.value;
    if (surface) sendCommand(path(run, "surfaces", surface, "reply"), { text });
    else sendCommand(path(run, "nodes", node, "attest"), { note: text || null });
  };
  const onclick = (click) => void (isRepeated(click) && click.preventDefault());
  const hint = surface ? "Your reply" : "Note (optional)";
  return h("form.actions", { onsubmit },
    h("input", { name: "text", placeholder: hint, "aria-label": hint, autocomplete: "off", required: surface != null, disabled: token.isReadOnly() }),
    h("button.primary", { disabled: !canCommand(feed), title: whyDisabled(), onclick }, surface ? "Reply" : "Open gate"));
}
