// The first page, which says what needs a person in the whole fleet, and the search.

import { chosen, link, varied } from "./address.js";
import { h, icon } from "./dom.js";
import { latest, unattended } from "./feed.js";
import {
  bar, believed, command, concerns, nodeLink, note, pager, panel, reading, revisionLink, stackLink, stateBadge, table,
} from "./parts.js";
import { dated, number, plural, sum } from "./words.js";

/** The kinds of node that can be asked for, with the shape and the name of each. */
const KINDS = {
  troubled: ["blocked", "in trouble"],
  offline: ["offline", "offline"],
  online: ["online", "online"],
  unknown: ["unknown", "not heard from"],
  locked: ["paused", "locked"],
  leaving: ["waiting", "leaving"],
};

export function fleetPage(fleet) {
  if (!fleet) return reading();
  const { stacks, nodes, kinds, troubled } = fleet;
  const more = (kinds.troubled ?? 0) - troubled.length;
  const needs = [
    unattended() && controller(),
    stacks.filter((stack) => stack.concerns.length).map((stack) => need(stackLink(stack.name), stack.state, concerns(stack, link))),
    troubled.length > 0 && need("Nodes", null, troubled.map(trouble),
      more > 0 && h("a", { href: link({ view: "nodes", state: "troubled" }) }, `and ${plural(more, "other node")}`)),
  ].flat().filter(Boolean);
  return [
    h("div.headline", {}, h("h1", {}, "Fleet"),
      h("span.quiet", {}, `${plural(stacks.length, "stack")} · `, h("a", { href: link({ view: "nodes" }) }, plural(nodes, "node"))),
      chips(kinds, (state) => link({ view: "nodes", state }))),
    panel("Needs a person", null, needs.length ? needs : h("p.note.calm", {}, icon("done"), "Nothing needs a person.")),
    panel("Stacks", null, stacks.length
      ? table(["Stack", "State", "Tasks", "Revision", "Applied"], stacks.map(stackRow))
      : note("No stack has been applied yet. Begin with ", command("reconvene apply FILE"))),
  ];
}

const need = (name, state, ...lines) =>
  h("div.need", {}, h("div", {}, h("b", {}, name), state && stateBadge(state)), h("div.concerns", {}, lines));

function controller() {
  const silent = latest.pulse.controller;
  return need("Controller", null, h("div.concern", { "data-state": "blocked" },
    h("div", {}, icon("blocked"), h("span", {}, h("b", {}, silent ? "It does not answer. " : "None is running. "),
      "No rollout moves, and nobody knows which nodes are online.")),
    !silent && command("reconvene controller")));
}

const trouble = ({ name, link: state, since, problem }) =>
  h("div.concern", { "data-state": "offline" },
    h("a", { href: link({ view: "node", node: name }) }, icon(state === "offline" ? state : "blocked"),
      h("span", {}, h("b", {}, `${name} `), state === "offline" ? `offline since ${dated(since)}` : problem)));

const stackRow = ({ name, state, revision, actor, time, message, counts }) => [
  h("b", {}, stackLink(name)),
  stateBadge(state),
  h("div.progress", {}, bar(counts), h("span.quiet", {}, `${number(counts.done ?? 0)} of ${number(sum(counts))} done`)),
  h("div.brief", { title: message }, revisionLink(name, revision), message && ` ${message}`),
  h("span.quiet", {}, `${dated(time)} by ${actor}`),
];

function chips(counts, address) {
  return h("div.chips", {}, Object.entries(KINDS).map(([kind, [shape, name]]) => {
    const on = kind === chosen.state;
    return (counts[kind] > 0 || on) && h("a.chip", { href: address(on ? null : kind), "data-state": believed(shape), "aria-current": on },
      icon(believed(shape)), believed(shape) === shape ? `${name} ` : "unknown ", h("b", {}, number(counts[kind] ?? 0)));
  }));
}

export function searchPage(found) {
  const title = h("div.headline", {}, h("h1", {}, chosen.q ? `Search for “${chosen.q}”` : "Nodes"));
  if (!found) return [title, reading()];
  const stacks = Object.entries(found.stacks);
  return [
    title,
    stacks.length > 0 && panel("Stacks", null, h("div.note.chips", {}, stacks.map(([stack, state]) =>
      h("a.chip", { href: link({ stack }) }, icon(believed(state)), stack, h("span.quiet", {}, believed(state)))))),
    found.steps.length > 0 && panel("Steps", null, h("div.note.chips", {}, found.steps.map(([stack, step]) =>
      h("a.chip", { href: link({ stack }) }, h("span", {}, h("span.quiet", {}, `${stack}/`), step))))),
    panel("Nodes", chips(found.kinds, (state) => varied({ state, skip: null })),
      found.nodes.length ? table(["Node", "State", "Tasks", "Groups"], found.nodes.map(nodeRow)) : note("No node matches."),
      pager(found.total, found.page)),
  ];
}

const nodeRow = ({ name, link: state, since, flags, problem, groups, stacks }) => [
  h("b", {}, nodeLink(name)),
  h("div.chips", {}, stateBadge(state), flags.filter((flag) => flag !== state).map((flag) => h("span.tag", {}, flag)),
    h("span.quiet", {}, state === "offline" ? `since ${dated(since)}` : problem)),
  h("div.chips", {}, Object.entries(stacks).map(([stack, worst]) =>
    h("a.chip", { href: link({ stack, filter: name }), "aria-label": `${stack}: ${worst}`, title: worst }, icon(worst), stack))),
  h("span.quiet", {}, groups.join(", ")),
];
