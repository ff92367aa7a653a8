// Pieces that several pages are made of.

import { chosen, link, varied } from "./address.js";
import { badge, h, icon } from "./dom.js";
import { unattended } from "./feed.js";
import { STATES, nodeName, number, plural } from "./words.js";

const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;
const NEEDS_A_CONTROLLER = { converging: "stalled", online: "unknown", up: "unknown" };

/** A state of a stack, a node or a service, as far as it can be believed. */
export const believed = (state) => (unattended() && NEEDS_A_CONTROLLER[state]) || state;

export const stateBadge = (state) => badge(believed(state));

export const stackLink = (stack) => h("a", { href: link({ stack }) }, stack);

export const nodeLink = (node, attributes) => h("a", { href: link({ view: "node", node }), ...attributes }, node);

export const revisionLink = (stack, revision, text = `revision\u00a0${revision}`) =>
  h("a", { href: link({ stack, revision, at: null }) }, text);

export const panel = (title, aside, ...content) =>
  h("section.card.panel", { "aria-label": title }, h("div.heading", {}, h("h2", {}, title), aside), content);

export const note = (...words) => h("p.note.quiet", {}, words);

export const reading = () => note("Reading the log…");

export const command = (text) => text && h("code.command", {}, text);

/** On a phone the cells of a row flow as lines of text, so each must make sense without its heading. */
export const table = (headings, rows) =>
  h("table", {}, h("thead", {}, h("tr", {}, headings.map((heading) => h("th", { scope: "col" }, heading)))),
    h("tbody", {}, rows.map((cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell))))));

/** A progress meter redraws its line after a carriage return; here each drawing keeps a line of its own. */
export const printed = (text) => text &&
  h("div.output", { tabindex: 0, role: "group", "aria-label": "Output" },
    h("pre", {}, text.replace(TERMINAL_CODES, "").replace(/\r+\n?/g, "\n")));

export function facts(pairs) {
  const text = (value) => (typeof value === "string" || value instanceof Node ? value : JSON.stringify(value));
  return h("dl", {}, pairs.filter(([, value]) => value !== null)
    .map(([name, value]) => [h("dt", {}, name), h("dd", {}, text(value))]));
}

/** How many tasks are in each state, with those that are yet to start last. */
export const bar = (counts) =>
  h("div.bar", {}, [...STATES.filter((state) => state !== "waiting").reverse(), "waiting"]
    .map((state) => counts[state] > 0 && h("span", { "data-state": state, style: `flex-grow:${counts[state]}` })));

/** What needs a person in a stack. A concern with no step is about the stack itself. */
export function concerns({ name: stack, concerns: listed, more_concerns: more }, address) {
  const line = ({ state, step, node, count, reason, remedy }) => {
    const who = `${step} on ${nodeName(node)}${count > 1 ? ` and ${number(count - 1)} more` : ""}`;
    return h("div.concern", { "data-state": state },
      h("a", { href: address(step ? { stack, step, node } : { stack }), title: reason }, icon(state),
        h("span", {}, step && h("b", {}, `${who} `), reason ?? state)),
      command(remedy));
  };
  return [listed.map(line), more > 0 && h("a", { href: link({ stack }) }, `and ${plural(more, "other task")}`)];
}

export function pager(total, size) {
  const skip = Number(chosen.skip ?? 0);
  return (total > size || skip > 0) && h("p.note.pager", {},
    h("span.quiet", {}, `${number(Math.min(total, skip + 1))} to ${number(Math.min(total, skip + size))} of ${number(total)}`),
    skip > 0 && h("a", { href: varied({ skip: Math.max(0, Math.min(skip, total) - size) || null }) }, "Previous"),
    skip + size < total && h("a", { href: varied({ skip: skip + size }) }, "Next"));
}
