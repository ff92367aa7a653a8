// A stack's revisions, and one of them: who applied it, what it changed, and how its rollout went.

import { chosen, link } from "./address.js";
import { h, icon } from "./dom.js";
import { nodeLink, note, pager, panel, reading, revisionLink, stackLink, stateBadge, table } from "./parts.js";
import { dated, duration, number, plural } from "./words.js";

const NAMES_SHOWN = 4;
const LINE_STATES = { "+": "done", "-": "failed", "@": "waiting" };

const purpose = ({ restores, deleted }) => (deleted ? "deletes the stack" : restores && `rolls back to revision ${restores}`);

export function revisionsPage(answer) {
  const row = (each) => [
    h("b", {}, revisionLink(chosen.stack, each.revision)),
    stateBadge(each.outcome),
    h("div.brief", { title: each.message }, each.message ?? purpose(each)),
    h("span.quiet", {}, each.changed.slice(0, NAMES_SHOWN).join(", "),
      each.changed.length > NAMES_SHOWN && ` and ${each.changed.length - NAMES_SHOWN} more`),
    h("span.quiet", {}, `${dated(each.time)} by ${each.actor}`),
  ];
  return [
    h("div.headline", {}, h("h1", {}, stackLink(chosen.stack), " revisions")),
    answer
      ? panel("Revisions", null, table(["Revision", "Outcome", "Message", "Changed", "Applied"], answer.listed.map(row)),
        pager(answer.latest, answer.page))
      : reading(),
  ];
}

export function revisionPage(answer, changes, rollout) {
  const { stack } = chosen;
  const title = h("h1", {}, stackLink(stack), ` revision ${chosen.revision}`);
  if (!answer) return [h("div.headline", {}, title), reading()];
  const [own] = answer.listed;
  const { revision } = own;
  return [
    h("div.headline", {}, title, stateBadge(own.outcome), h("span.quiet", {}, purpose(own)),
      h("nav.pager", { "aria-label": "Other revisions" },
        h("a", { href: link({ stack, view: "revisions" }) }, "All revisions"),
        revision > 1 && revisionLink(stack, revision - 1, "Older"),
        revision < answer.latest && revisionLink(stack, revision + 1, "Newer"))),
    h("section.card.panel", { "aria-label": "Applied" },
      own.message && h("p.note.message", {}, own.message),
      h("p.note", {}, "Applied by ", h("b", {}, own.actor), " at ", moment(own))),
    h("div.columns.even", {},
      h("div", {}, panel("Changes", revision > 1 && h("span.quiet", {}, `since revision ${revision - 1}`),
        changes ? changed(changes, rollout) : reading())),
      h("div", {}, panel("Rollout", null, rollout ? went(rollout, own) : reading()))),
  ];
}

const moment = ({ position, time }, task) =>
  h("a", { href: link({ stack: chosen.stack, at: position, ...task }), title: "See the stack at that moment" }, dated(time));

function changed({ pieces, more }, rollout) {
  const piece = ({ name, change, lines, more: left }) =>
    h("div.piece", {}, h("h3", {}, name, h("span.tag", {}, change)),
      h("pre", {}, lines.map((line) => h("div", { "data-state": LINE_STATES[line[0]] }, line[0] === "@" ? "⋯" : line))),
      left > 0 && note(`and ${plural(left, "more line")}`));
  const nodes = rollout?.nodes.length ? [{ name: "inventory", change: "changed", lines: rollout.nodes, more: rollout.more_nodes }] : [];
  const all = [...pieces, ...nodes];
  return [all.length ? all.map(piece) : note("No variable, step, file or setting differs."), more > 0 && note(`and ${plural(more, "more change")}`)];
}

function went({ steps, failures, turns }, applied) {
  const row = ([step, { started, succeeded, failed, began, ended }]) => [
    h("b", {}, step),
    h("div.chips", {}, `${number(succeeded)} of ${number(started)} succeeded`, failed > 0 && [icon("failed"), `${number(failed)} failed`]),
    h("span.quiet", {}, duration(Math.max(0, ended - began))),
  ];
  const failure = (each) =>
    h("li", {}, moment(each, { step: each.step, node: each.node }),
      h("span", {}, h("b", {}, each.step), " failed on ", nodeLink(each.node), `: ${each.error}`));
  const turn = (each) => {
    const what = each.kind.split("_")[1];
    const told = what === "converged"
      ? `converged after ${duration(Math.max(0, each.time - applied.time))}`
      : `${each.step} ${what} by ${each.actor}`;
    return h("li", {}, moment(each), h("span", {}, told.trim()));
  };
  const rows = Object.entries(steps);
  const unlisted = rows.reduce((total, [, { failed }]) => total + failed, 0) - failures.length;
  return [
    rows.length ? table(["Step", "Attempts", "Took"], rows.map(row)) : note("No attempt has been made for it."),
    h("ol.lines", {}, [...failures, ...turns].sort((a, b) => a.position - b.position).map((each) => (each.kind ? turn : failure)(each))),
    unlisted > 0 && note(`and ${plural(unlisted, "later failure")}`),
  ];
}
