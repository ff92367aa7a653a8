// The log from left to right: each step's attempts, offline spells, marks, and the slider.

import { byId, h, show } from "./dom.js";
import { clock, number, plural } from "./words.js";

/** The sign of each kind of mark, and its name in the legend. A revision is marked by its number. */
const MARKS = {
  revision_converged: ["✓", "converged"],
  controller_started: ["○", "controller start"],
  controller_restarted: ["↻", "controller restart"],
  log_restored: ["↺", "restored"],
  stack_paused: ["‖", "paused"],
  stack_resumed: ["▸", "resumed"],
  stack_cancelled: ["■", "cancelled"],
  stack_retried: ["»", "retried"],
  step_approved: ["+", "approved"],
};
/** What began at the last position has no length yet, and must still show. */
const LAST_BAR_SHARE = 0.003;
const MARK_PIXELS = 24;
const TICK_PIXELS = 200;

export function showChart(chart) {
  if (!chart) return ["chart", "axis", "legend"].forEach((id) => show(byId(id)));
  const { edges, times, lanes, offline, spells, marks } = chart;
  const [first, last] = [edges[0] + 1, edges.at(-1)];
  const share = (position) => Math.max(0, Math.min(1, (position - first) / Math.max(1, last - first)));
  const left = (position) => `left:${100 * share(position)}%`;
  const stretch = (from, to) => `${left(from)};width:${100 * (share(to) - share(from))}%`;
  const bars = (counts, state) => {
    const most = Math.max(...counts);
    const bar = (count, bin) => {
      const [from, to] = [Math.min(share(edges[bin] + 1), 1 - LAST_BAR_SHARE), share(edges[bin + 1] + 1)];
      return count ? `M${from} 1V${0.65 - (0.65 * count) / most}H${to}V1` : "";
    };
    return h("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", "data-state": state },
      h("path", { d: counts.map(bar).join("") }));
  };
  const lane = (name, ...content) => h("div.lane", {}, h("span.quiet", { title: name }, name), h("div", {}, content));
  const failure = (count, bin) => count > 0 &&
    h("span.failure", { style: left(edges[bin + 1]), title: plural(count, "failed attempt"),
      "data-do": "travel", "data-at": edges[bin + 1] }, "✕");
  const spell = ({ node, start, end }) =>
    h("span.spell", { style: stretch(start, end ?? last), title: `${node} offline`, "data-do": "travel", "data-at": start });
  const gaps = Math.max(1, Math.floor(byId("axis").clientWidth / TICK_PIXELS));
  const ticks = [...new Set(Array.from({ length: gaps + 1 }, (_, i) => Math.round((i * (times.length - 1)) / gaps)))];
  show(byId("chart"),
    h("div.lane.marks", {}, h("span", {}), h("div", {}, spread(marks, share))),
    h("div.lanes", {},
      lanes.map(({ step, open, failed }) => lane(step, bars(open, "running"), failed.map(failure))),
      offline.some(Boolean) && lane("offline", bars(offline, "offline"), spells.map(spell))));
  show(byId("axis"), ticks.map((bin) => h("span", { style: left(edges[bin + 1]) }, clock(times[bin]))));
  show(byId("legend"), Object.entries(MARKS).map(([kind, [sign, name]]) =>
    marks.some((mark) => mark.kind === kind) && h("span", {}, h("span.mark", { "data-kind": kind }, sign), name)));
  byId("slider").min = first;
}

/** Marks that would cover one another stand side by side, for as long as there is room. */
function spread(marks, share) {
  const width = byId("slider").clientWidth;
  const room = Math.min(MARK_PIXELS, width / marks.length);
  let earliest = 0;
  return marks.map(({ position, time, kind, text, revision }, index) => {
    const x = Math.min(Math.max(earliest, share(position) * width), width - (marks.length - 1 - index) * room);
    earliest = x + room;
    return h("button.mark", {
      style: `left:${(100 * x) / width}%`, title: `${text}, ${clock(time)}`, "aria-label": text,
      "data-kind": kind, "data-do": "travel", "data-at": position,
    }, MARKS[kind]?.[0] ?? `r${revision}`);
  });
}

/** `at` is where the slider was put, or null to follow the log. */
export function showMoment(board, at, end) {
  const slider = byId("slider");
  slider.max = end;
  slider.value = at ?? end;
  slider.setAttribute("aria-valuetext", at === null ? "live" : `position ${at} of ${end}`);
  byId("chart").style.setProperty("--now", (slider.value - slider.min) / (end - slider.min) || 0);
  document.body.classList.toggle("past", at !== null);
  show(byId("live"), at === null ? "Live" : "Back to live");
  show(byId("moment"), board && [
    h("b", {}, `Position ${number(board.position)}${at === null ? "" : ` of ${number(end)}`}`),
    board.position > 0 && h("span", {}, clock(board.time)),
    h("code.quiet", { title: board.event }, board.event),
  ]);
}
