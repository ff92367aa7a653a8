// The log from left to right, with the slider and the clock that go to any moment of it.

import { choose, link } from "./address.js";
import { closer, openDialog } from "./dialog.js";
import { byId, h, show } from "./dom.js";
import { ask } from "./server.js";
import { clock, dated, duration, number, plural } from "./words.js";

/** What a mark shows while it stands alone, where that is not the last word of its kind. */
const NAMES = {
  controller_started: "start", rerun_requested: "rerun", signal_received: "signal",
  task_forgotten: "resolved", outage_allowed: "outage", windows_ignored: "now", secret_set: "secret",
  exec_requested: "exec", exec_cancelled: "exec", broker_chosen: "broker", invitation_issued: "invite",
  user_added: "user", user_removed: "user", node_updated: "changed",
};
/** A label is in 11px monospace, and the track has this much room to its right. Both are as in timeline.css. */
const PIXELS = { letter: 6.7, padding: 10, gap: 2, margin: 14, leastBar: 3, tick: 190 };

let chart = null;
/** The entries under each button, in the order of the page. */
let groups = [];

const nameOf = ({ kind }) => NAMES[kind] ?? kind.split("_").at(-1);
const isRevision = ({ kind }) => kind.startsWith("revision_");

function revisionLabel(marks) {
  const applied = marks.filter(({ kind }) => kind === "revision_applied").map(({ revision }) => revision);
  return applied.length > 1 ? `r${applied[0]}–${applied.at(-1)}` : applied.length ? `r${applied[0]}` : "✓";
}

/** A span as an entry: it has a `position` like a mark, and an `end` too. */
function spanEntry({ node, start, end, began, ended }, last) {
  const length = duration(Math.max(0, ended - began));
  const text = node
    ? `${node} offline ${end === null ? "until now" : `for ${length}`}`
    : `No controller ${end === null ? "until now" : `for up to ${length}, then a controller restarted`}`;
  return { node, text, position: start, end: end ?? last, time: began, lasts: end === null };
}

const told = ({ text, time, end }) => `${text}, ${end ? "from " : ""}${dated(time)}`;

/**
 * Entries under buttons that neither cover one another nor leave the track. A button begins where its first
 * entry is, unless the right edge pushes it back; then it takes in whatever it meets.
 */
function cluster(entries, x, label) {
  const limit = x(Infinity) + PIXELS.margin;
  const made = [];
  for (const entry of entries.toSorted((a, b) => a.position - b.position)) {
    let group = { members: [entry], reach: x(entry.end ?? entry.position) };
    for (;;) {
      const from = x(group.members[0].position);
      group.label = label(group.members);
      const least = group.label.length * PIXELS.letter + PIXELS.padding;
      group.left = Math.min(from, limit - least);
      group.width = Math.max(least, entry.end ? group.reach - group.left : 0);
      const before = made.at(-1);
      if (!before || before.left + before.width + PIXELS.gap <= group.left) break;
      group = { members: made.pop().members.concat(group.members), reach: Math.max(before.reach, group.reach) };
    }
    made.push(group);
  }
  return made;
}

export function showChart(answer) {
  [chart, groups] = [answer, []];
  if (!chart) return ["chart", "axis"].forEach((id) => show(byId(id)));
  const { edges, times, lanes, offline, spells, outages, marks, failures, earlier_marks } = chart;
  const [first, last, width] = [edges[0] + 1, edges.at(-1), byId("axis").clientWidth];
  const x = (position) => width * Math.max(0, Math.min(1, (position - first) / Math.max(1, last - first)));
  const bar = (from, to, height = 1) => {
    const left = Math.min(x(from), width - PIXELS.leastBar);
    return `M${left} 1V${1 - height}H${Math.max(x(to), left + PIXELS.leastBar)}V1`;
  };
  const drawn = (name, bars) =>
    h(`svg.${name}`, { viewBox: `0 0 ${width} 1`, preserveAspectRatio: "none", "aria-hidden": true }, h("path", { d: bars.join("") }));
  const counted = (counts) => {
    const most = Math.max(...counts);
    return counts.map((count, bin) => (count ? bar(edges[bin] + 1, edges[bin + 1] + 1, 0.35 + (0.65 * count) / most) : ""));
  };
  const lane = (name, attributes, ...content) =>
    h("div.lane", { role: "group", "aria-label": name, ...attributes }, h("span.quiet", { title: name }, name), h("div", {}, content));
  const button = (name) => ({ members, label, left, width }) => {
    const [{ position, end }, ...others] = members;
    const words = others.length ? summary(name, members) : told(members[0]);
    return h(end ? "button.mark.span" : "button.mark", {
      type: "button", style: `left:${left}px;width:${width}px`, title: words, "aria-label": words,
      "data-at": position, "data-group": groups.push([name, members]) - 1,
    }, label);
  };
  const row = (name, state, entries, label, bars = entries.map(({ position, end }) => bar(position, end ?? position))) =>
    entries.length > 0 && lane(name, { "data-state": state, "data-row": name },
      drawn("ticks", bars), cluster(entries, x, label).map(button(name)));
  const orCount = (alone) => (members) => (members.length > 1 ? `×${number(members.length)}` : alone(members[0]));
  const spans = (list) => list.map((span) => spanEntry(span, last));
  // A restart is told as the end of its outage.
  const commands = marks.filter((mark) => !isRevision(mark) && mark.kind !== "controller_restarted");
  const outageLabel = (members) => (members.at(-1).lasts ? "down now" : orCount(() => "down")(members));
  show(byId("chart"),
    row("Revisions", "done", marks.filter(isRevision), revisionLabel),
    row("Commands", "held", commands, orCount(nameOf)),
    row("Failures", "failed", failures, (members) => (members.length > 1 ? "✕✕" : "✕")),
    row("Offline", "offline", spans(spells), orCount(({ node }) => (node.length > 16 ? `…${node.slice(-15)}` : node)), counted(offline)),
    row("Outages", "blocked", spans(outages), outageLabel),
    lanes.length > 0 && h("div.lanes", { role: "group", "aria-label": "Attempts of each step" },
      lanes.map(({ step, open }) => lane(step, { "data-state": "running" }, drawn("spans", counted(open))))),
    earlier_marks > 0 && h("p.quiet", {}, `${plural(earlier_marks, "earlier mark")} not shown: see `, h("code", {}, "reconvene events")));
  const gaps = Math.max(1, Math.floor(width / PIXELS.tick));
  const ticks = [...new Set(Array.from({ length: gaps + 1 }, (_, i) => Math.round((i * (times.length - 1)) / gaps)))];
  const zone = (time) => dated(time).split(" ").at(-1);
  show(byId("axis"), ticks.map((bin) => h("span", { style: `left:${x(edges[bin + 1])}px` }, `${clock(times[bin])} ${zone(times[bin])}`)));
  byId("slider").min = first;
}

function summary(name, members) {
  const latest = members.slice(-3).map(({ text }) => text).join("; ");
  return `${name}, ${number(members.length)} from ${dated(members[0].time)}: ${members.length > 3 ? "…; " : ""}${latest}`;
}

function list(name, members) {
  const line = (entry) => h("li", {},
    h("button.link", { type: "button", "data-do": "travel", "data-at": entry.position, "data-closes": "" },
      h("span.quiet", {}, dated(entry.time)), h("span", {}, entry.text)),
    entry.kind === "revision_applied" &&
      h("a", { href: link({ stack: entry.stack, revision: entry.revision }), "data-closes": "" }, "Changes"));
  openDialog(name, h("ol.entries", {}, members.map(line)), h("div.choices", {}, closer("Close")));
}

byId("chart").addEventListener("click", ({ target }) => {
  const [name, members] = groups[target.closest("[data-group]")?.dataset.group] ?? [];
  if (members?.length > 1) list(name, members);
  else if (members) choose({ at: members[0].position });
});

byId("when").addEventListener("input", ({ target }) => target.setCustomValidity(""));
byId("clock").addEventListener("submit", async (event) => {
  event.preventDefault();
  const field = byId("when");
  try {
    // The whole of the second that was typed counts, as it does in the times that the page shows.
    const at = await ask("position", { before: Math.max(0, new Date(field.value) / 1000 + 1) });
    choose(at < Number(byId("slider").min) ? { at, span: null } : { at });
  } catch ({ message }) {
    field.setCustomValidity(message);
    field.reportValidity();
  }
});

/** `at` is where the slider was put, or null to follow the log. */
export function showMoment(board, at, end) {
  const slider = byId("slider");
  slider.max = end;
  slider.value = at ?? end;
  slider.setAttribute("aria-valuetext", at === null ? "live" : `position ${at} of ${end}`);
  byId("chart").style.setProperty("--now", (slider.value - slider.min) / (end - slider.min) || 0);
  document.body.classList.toggle("past", at !== null);
  show(byId("live"), at === null ? "Live" : "Back to live");
  const [day, time, zone] = dated(board?.time || Date.now() / 1000).split(" ");
  // This is only the default, so it leaves alone what is being typed.
  if (!byId("clock").matches(":focus-within")) byId("when").defaultValue = `${day}T${time}`;
  show(byId("zone"), zone);
  const mark = board && chart && [...chart.marks, ...chart.failures].find(({ position }) => position === board.position);
  show(byId("moment"), board && [
    h("b", {}, `Position ${number(board.position)}${at === null ? "" : ` of ${number(end)}`}`),
    board.position > 0 && h("span", {}, dated(board.time)),
    mark ? h("span.event", { title: mark.text }, mark.text) : h("code.event.quiet", { title: board.event }, board.event),
  ]);
}
