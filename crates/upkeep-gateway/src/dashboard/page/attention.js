// The list of things that need a person, across all runs: failures, gates and questions.

import { answer, command } from "./commands.js";
import { h, withCode } from "./dom.js";
import { duration, link } from "./format.js";

const COLLAPSED_COUNT = 4;

const CONCERNS = {
  "rollback-critical-failed": ["bad", "ROLLBACK_CRITICAL_FAILED"],
  "rollback-needed": ["bad", "ROLLBACK_NEEDED"],
  unrecorded: ["bad", "cannot be recorded"],
  impaired: ["bad", "is not fully supervised"],
  silent: ["warn", "is not responding"],
  failed: ["bad", "is down"],
  gate: ["held", "is waiting for you"],
  question: ["held", "asks"],
};

export const concernTone = (kind) => CONCERNS[kind]?.[0] ?? "warn";

export function attention(page) {
  const { attention, unlisted } = page.feed.board;
  const shown = attention.slice(0, page.view.showsAll ? undefined : COLLAPSED_COUNT);
  const onclick = () => page.change({ showsAll: !page.view.showsAll });
  return [
    shown.map((concern) => item(page, concern)),
    attention.length > COLLAPSED_COUNT && h("button.quiet", { key: "more", type: "button", onclick },
      page.view.showsAll ? "Show fewer" : `${attention.length + unlisted - COLLAPSED_COUNT} more`),
  ];
}

function item(page, concern) {
  const { kind, run, node, release, surface, text, since } = concern;
  const verb = { silent: "Restart", failed: "Start" }[kind];
  return h("article.concern", { key: [kind, run, node, release, surface].join(" "), class: concernTone(kind) },
    h("div.what", null,
      h("h2", null,
        h("a", { href: link(run, node) }, node ?? release ?? run), ` ${CONCERNS[kind]?.[1] ?? kind}`,
        h("span.note", null, [run, since && duration(page.feed.now - Date.parse(since))].filter(Boolean).join(" · "))),
      h("p", null, release ? withCode(text) : text)),
    (kind === "gate" || kind === "question") && answer(page, concern),
    verb && h("div.actions", null, command(page, verb, run, node)));
}
