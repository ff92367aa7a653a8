// The top of a stack's page: how far it has come, its step graph, and what needs attention.

import { link, varied } from "./address.js";
import { byId, h, icon, show } from "./dom.js";
import { bar, concerns, reading, revisionLink, stateBadge } from "./parts.js";
import { STATES, number, plural, sum } from "./words.js";

const CARD = { height: 66, gap: 10, least: 128, most: 270, between: 26 };
const LEAST_LEVELS = 2;

export function showSummary(board, stack) {
  const grid = board?.grid;
  const absent = h("p.empty", {}, `Stack ${stack} had not been applied at this point of the log.`);
  show(byId("summary"), grid ? headline(grid) : board ? absent : reading());
  show(byId("graph"), grid && graph(grid.columns));
  show(byId("concerns"), grid && concerns(grid, varied));
}

function headline(grid) {
  const total = sum(grid.columns.map((column) => sum(column.counts)));
  const done = sum(grid.columns.map((column) => column.counts.done ?? 0));
  const offline = Object.values(grid.flags).filter((flags) => flags.includes("offline")).length;
  const facts = [
    grid.restores && `rolls back to ${grid.restores}`,
    plural(grid.nodes.filter(Boolean).length, "node"),
    offline && `${number(offline)} offline`,
  ];
  return [
    h("h1", {}, grid.name),
    stateBadge(grid.state),
    h("span.quiet", {}, revisionLink(grid.name, grid.revision), facts.filter(Boolean).map((fact) => ` · ${fact}`), " · ",
      h("a", { href: link({ stack: grid.name, view: "revisions", at: null }) }, "all revisions")),
    h("span.total.quiet", {}, h("b", {}, number(done)), ` of ${plural(total, "task")} done`),
  ];
}

/**
 * Each step stands one rank to the right of the latest step that it follows. Steps come in order.
 * A tall rank takes several lanes, as far as `room`, a number of lanes, allows.
 */
function arrange(columns, room) {
  const rankOf = new Map();
  const ranks = [];
  for (const { step, after } of columns) {
    rankOf.set(step, Math.max(-1, ...after.map((name) => rankOf.get(name) ?? -1)) + 1);
    (ranks[rankOf.get(step)] ??= []).push(step);
  }
  const lanesOf = (rank, levels) => Math.ceil(rank.length / levels);
  let levels = LEAST_LEVELS;
  while (sum(ranks.map((rank) => lanesOf(rank, levels))) > Math.max(room, ranks.length)) levels += 1;
  const places = new Map();
  let lanes = 0;
  for (const rank of ranks) {
    const across = lanesOf(rank, levels);
    rank.forEach((step, index) => places.set(step, { lane: lanes + (index % across), level: Math.floor(index / across) }));
    lanes += across;
  }
  return { places, lanes };
}

function graph(columns) {
  const whole = byId("graph").clientWidth + CARD.between;
  const { places, lanes } = arrange(columns, Math.floor(whole / (CARD.least + CARD.between)));
  const width = Math.max(CARD.least, Math.min(CARD.most, Math.floor(whole / lanes) - CARD.between));
  const corner = (step) => {
    const { lane, level } = places.get(step);
    return [lane * (width + CARD.between), level * (CARD.height + CARD.gap)];
  };
  const bend = (x, y0, y1) => `C${x + CARD.between / 2} ${y0} ${x + CARD.between / 2 - 6} ${y1} ${x + CARD.between - 2} ${y1}`;
  const edge = (from, to) => {
    const [[left, top], [x, bottom]] = [corner(from), corner(to)];
    const [start, last, y0, y1] = [left + width, x - CARD.between, top + CARD.height / 2, bottom + CARD.height / 2];
    // An arrow that passes a lane runs between the cards, or it would seem to come from one of them.
    const gutter = top + CARD.height + CARD.gap / 2;
    const way = start === last ? bend(start, y0, y1) : `${bend(start, y0, gutter)}H${last}${bend(last, gutter, y1)}`;
    return h("path", { d: `M${start} ${y0}${way}m-5 -4l5 4l-5 4` });
  };
  const edges = columns.map(({ step, after }) => after.filter((name) => places.has(name)).map((name) => edge(name, step)));
  const height = Math.max(0, ...columns.map(({ step }) => corner(step)[1] + CARD.height + CARD.gap));
  return h("div", { style: `height:${height}px` },
    h("svg", { "aria-hidden": true }, edges),
    columns.map((column) => card(column, corner(column.step), width)));
}

function card({ step, after, once, counts }, [left, top], width) {
  const states = STATES.filter((state) => counts[state]);
  const state = states[0] ?? "done";
  const told = states.map((each) => `${number(counts[each])} ${each}`).join(", ") || "no tasks";
  const title = `${step}: ${told}${after.length ? `; after ${after.join(", ")}` : ""}`;
  const style = `left:${left}px;top:${top}px;width:${width}px;height:${CARD.height}px`;
  return h("div.step.card", { style, title, role: "img", "aria-label": title, "data-state": state },
    h("div", {}, icon(state), h("b", {}, step)),
    h("div.quiet", {}, `${number(counts.done ?? 0)} of ${number(sum(counts))}`, once && h("span.tag", {}, "once")),
    bar(counts));
}
