// The top of a stack's page: how far it has come, its step graph, and what needs attention.

import { link, varied } from "./address.js";
import { byId, h, icon, show } from "./dom.js";
import { bar, concerns, reading, revisionLink, stateBadge } from "./parts.js";
import { STATES, number, plural, sum } from "./words.js";

const CARD = { height: 66, gap: 10, least: 128, most: 270, between: 26 };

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

/** Each step stands one rank to the right of the latest step that it follows. Steps come in order. */
function graph(columns) {
  const places = new Map();
  const heights = [];
  for (const { step, after } of columns) {
    const rank = Math.max(-1, ...after.map((name) => places.get(name)?.rank ?? -1)) + 1;
    heights[rank] = (heights[rank] ?? 0) + 1;
    places.set(step, { rank, level: heights[rank] - 1 });
  }
  const room = Math.floor((byId("graph").clientWidth + CARD.between) / heights.length) - CARD.between;
  const width = Math.max(CARD.least, Math.min(CARD.most, room));
  const corner = (step) => {
    const { rank, level } = places.get(step);
    return [rank * (width + CARD.between), level * (CARD.height + CARD.gap)];
  };
  const edge = (from, to) => {
    const [[left, top], [x, bottom]] = [corner(from), corner(to)];
    const [y0, y1, bend] = [top + CARD.height / 2, bottom + CARD.height / 2, x - CARD.between / 2];
    const d = `M${left + width} ${y0}H${x - CARD.between}C${bend} ${y0} ${bend - 6} ${y1} ${x - 2} ${y1}`;
    return h("path", { d: `${d}m-5 -4l5 4l-5 4` });
  };
  const edges = columns.map(({ step, after }) => after.filter((name) => places.has(name)).map((name) => edge(name, step)));
  const height = Math.max(0, ...heights) * (CARD.height + CARD.gap) - CARD.gap;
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
