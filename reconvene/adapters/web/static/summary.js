// The top of the page: the stacks, how far this one has come, its step graph, and what needs attention.

import { badge, byId, h, icon, opens, show } from "./dom.js";
import { STATES, nodeName, number, plural, sum } from "./words.js";

const CARD = { height: 66, gap: 10, least: 128, most: 270, between: 26 };

export function showSummary(board, chosen) {
  const { grid } = board;
  const tab = ([name, state]) =>
    h("button", { "data-do": "stack", "data-stack": name, "aria-current": name === chosen, title: state },
      icon(state), name);
  show(byId("stacks"), Object.entries(board.stacks).map(tab));
  document.title = grid ? `${grid.name}: ${grid.state} · Reconvene` : "Reconvene";
  show(byId("summary"), grid ? headline(grid) : nothing(chosen));
  show(byId("graph"), grid && graph(grid.columns));
  show(byId("concerns"), grid && concerns(grid));
}

function nothing(chosen) {
  const words = chosen
    ? [`Stack ${chosen} had not been applied at this point of the log.`]
    : ["No stack has been applied yet. Begin with ", h("code", {}, "reconvene apply FILE")];
  return h("p.empty", {}, words);
}

function headline(grid) {
  const total = sum(grid.columns.map((column) => sum(column.counts)));
  const done = sum(grid.columns.map((column) => column.counts.done ?? 0));
  const offline = Object.values(grid.flags).filter((flags) => flags.includes("offline")).length;
  const facts = [
    `revision ${grid.revision}`,
    grid.restores && `rolls back to ${grid.restores}`,
    plural(grid.nodes.filter(Boolean).length, "node"),
    offline && `${number(offline)} offline`,
  ];
  return [
    h("h1", {}, grid.name),
    badge(grid.state),
    h("span.quiet", {}, facts.filter(Boolean).join(" · ")),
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
    h("div.bar", {}, states.reverse().sort((a, b) => (a === "waiting") - (b === "waiting"))
      .map((each) => h("span", { "data-state": each, style: `flex-grow:${counts[each]}` }))));
}

function concerns(grid) {
  const line = ({ state, step, node, count, reason, remedy }) =>
    h("div.concern", { "data-state": state },
      h("button", { ...opens(step, node), title: reason }, icon(state),
        h("b", {}, `${step} on ${nodeName(node)}${count > 1 ? ` and ${number(count - 1)} more` : ""}`),
        h("span", {}, reason ?? state)),
      remedy && h("code", { title: remedy }, remedy));
  const more = grid.more_concerns > 0 && h("div.quiet", {}, `and ${plural(grid.more_concerns, "other task")}`);
  return [grid.concerns.map(line), more];
}
