// What the buttons do. The result shows when its events come; only a refusal is told at once.

import { path, post, token } from "./api.js";
import { byId, draw, h, withCode } from "./dom.js";

async function give(url, body) {
  const toast = byId("toast");
  toast.hidePopover();
  try {
    await post(url, body);
  } catch (error) {
    draw(toast, error.status ? withCode(error.message) : "There was no answer, so the command may or may not have arrived.");
    toast.showPopover();
  }
}

const canCommand = (feed) => feed.isLive && !token.isReadOnly();

/** By the second click of two, another command's button may have moved under the pointer. */
const isRepeated = (click) => click.detail > 1;

/** The end of the route of each button's command. */
const ROUTES = {
  Start: "start?detach=true",
  Restart: "restart?detach=true",
  Stop: "stop?detach=true",
  "Stop this run": "stop?detach=true&this_run=true",
  "Stop and end schedule": "stop?detach=true",
};

const whyDisabled = () => token.isReadOnly() && "This link is read-only";

/** A button for one of `ROUTES`. */
export function command({ feed }, verb, run, node) {
  const onclick = (click) => isRepeated(click) || give(`${path(run, "nodes", node)}/${ROUTES[verb]}`);
  return h("button", { key: verb, type: "button", disabled: !canCommand(feed), title: whyDisabled(), "aria-label": `${verb} ${node}`, onclick }, verb);
}

/** The form that opens a gate, or answers a surface. */
export function answer({ feed }, { run, node, surface }) {
  const onsubmit = (event) => {
    event.preventDefault();
    const text = event.target.elements.text.value;
    if (surface) give(path(run, "surfaces", surface, "reply"), { text });
    else give(path(run, "nodes", node, "attest"), { note: text || null });
  };
  const onclick = (click) => void (isRepeated(click) && click.preventDefault());
  const hint = surface ? "Your reply" : "Note (optional)";
  return h("form.actions", { onsubmit },
    h("input", { name: "text", placeholder: hint, "aria-label": hint, autocomplete: "off", required: surface != null, disabled: token.isReadOnly() }),
    h("button.primary", { disabled: !canCommand(feed), title: whyDisabled(), onclick }, surface ? "Reply" : "Open gate"));
}
