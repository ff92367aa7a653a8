// Keeps the page in step with the address and with the log.

import { adjust, choose, chosen, link, onChoice, page, varied } from "./address.js";
import { showDetails } from "./details.js";
import { byId, h, icon, show } from "./dom.js";
import { Feed, feeds, latest, onAnswer, unattended, version } from "./feed.js";
import { fleetPage, searchPage } from "./fleet.js";
import { showGrid } from "./grid.js";
import { nodePage } from "./node.js";
import { believed } from "./parts.js";
import { revisionPage, revisionsPage } from "./revisions.js";
import { ask } from "./server.js";
import { maySteer, showSteering } from "./steer.js";
import { showSummary } from "./summary.js";
import { showChart, showMoment } from "./timeline.js";
import { dated, number } from "./words.js";

const LEAST_PAUSE_MS = 150;
const RETRY_MS = 1000;

let unreachable = "";
let place = whereabouts();
let opener = null;
let drawn = varied({ at: null });

function whereabouts() {
  return JSON.stringify([page(), page() === "node" ? chosen.node : chosen.stack, chosen.revision]);
}

const on = (...pages) => pages.includes(page());
const task = () => (on("stack", "node") && chosen.stack && chosen.step ? { step: chosen.step, node: chosen.node ?? "" } : null);
const inView = (values) => [{ ...values, at: chosen.at }, version()];
const revision = () => ({ stack: chosen.stack, revision: chosen.revision });

function since() {
  if (chosen.span !== "revision") return 0;
  return chart.answer?.marks.findLast((mark) => mark.kind === "revision_applied")?.position ?? 0;
}

const attended = () => latest.pulse.controller && !latest.pulse.controller_silent;
const board = new Feed("board", () => on("stack") && inView({ stack: chosen.stack }), drawPage);
const chart = new Feed(
  "timeline",
  () => on("stack") && board.answer && [{ stack: chosen.stack, since: since() }, latest.pulse.position, attended()],
  () => showChart(chart.answer),
);
const detail = new Feed(
  "task",
  () => {
    // A running script's output grows while the log stands still.
    const running = chosen.at === null && detail.answer?.attempts[0]?.outcome === "running";
    return task() && !lost() && [...inView({ stack: chosen.stack, ...task() }), running && latest.beats];
  },
  drawDetails,
);
const found = new Feed("search", () => on("nodes") && inView({ q: chosen.q, state: chosen.state, skip: chosen.skip }), drawPage);
const node = new Feed("node", () => on("node") && inView({ node: chosen.node }), drawPage);
const absences = new Feed("absences", () => node.answer && inView({ node: chosen.node }), drawPage);
const revisions = new Feed(
  "revisions",
  () => on("revision", "revisions") && [{ ...revision(), skip: chosen.skip }, latest.pulse.position],
  drawPage,
);
const changes = new Feed("changes", () => on("revision") && revisions.answer && [revision()], drawPage);
const rollout = new Feed("rollout", () => on("revision") && revisions.answer && [revision(), latest.pulse.position], drawPage);
const steerable = () => (on("stack") && board.answer) || (on("revision") && revisions.answer?.latest === Number(chosen.revision));
const steering = new Feed(
  "steering",
  () => maySteer() && chosen.at === null && steerable() && [{ stack: chosen.stack }, latest.pulse.position],
  () => showSteering(steering.answer),
);
const fleet = new Feed("fleet", () => (on("fleet") ? inView({}) : lost() && [{}, latest.pulse.position]), drawPage);

/** For each page, the answer that it cannot do without, and its content. A stack's is drawn in place. */
const PAGES = {
  fleet: [fleet, () => fleetPage(fleet.answer)],
  stack: [board, () => null],
  nodes: [found, () => searchPage(found.answer)],
  node: [node, () => nodePage(node.answer, absences.answer)],
  revisions: [revisions, () => revisionsPage(revisions.answer)],
  revision: [revisions, () => revisionPage(revisions.answer, changes.answer, rollout.answer)],
};

/** Why the address leads nowhere, if it does. The fleet is shown instead. */
function lost() {
  const [feed] = PAGES[page()];
  return feed.answer ? "" : feed.error;
}

function drawPage() {
  const [feed, content] = PAGES[page()];
  const isBoard = on("stack") && !lost();
  const past = chosen.at !== null && !on("stack", "revision", "revisions") && feed.answer;
  document.querySelector("footer").hidden = byId("board").hidden = !isBoard;
  byId("page").hidden = isBoard;
  show(byId("page"),
    lost() && h("p.banner", { role: "alert", "data-state": "failed" }, icon("failed"), lost(), h("a", { href: "#" }, "Go to the fleet")),
    past && h("p.banner", { "data-state": "paused" }, icon("paused"), `As of position ${number(past.position)}, ${dated(past.time)}`,
      h("button.link", { "data-do": "travel" }, "Back to live")),
    lost() ? fleet.answer && fleetPage(fleet.answer) : content());
  showSummary(board.answer, chosen.stack);
  showGrid(board.answer?.grid, task());
  const grid = board.answer?.grid;
  const name = grid ? `${grid.name}: ${believed(grid.state)}` : byId("page").querySelector("h1")?.textContent;
  document.title = name ? `${name} · Reconvene` : "Reconvene";
  const failed = Object.entries(board.answer?.stacks ?? {}).some(([stack, state]) => stack !== chosen.stack && state === "failed");
  const tab = (current, values, ...content) => h("a", { href: link(values), "aria-current": current ? "page" : null }, content);
  show(byId("tabs"),
    tab(on("fleet"), {}, "Fleet", failed && h("span", { role: "img", title: "Another stack has failed" }, icon("failed"))),
    tab(on("nodes"), { view: "nodes" }, "Nodes"));
}

function drawDetails() {
  showDetails(lost() ? null : task(), detail.answer, detail.asked?.at === null);
}

function drawNotice() {
  const { pulse } = latest;
  const error = unreachable || (!lost() && feeds.find((feed) => feed.error)?.error);
  const [state, text] = error ? ["failed", error]
    : chosen.at !== null ? ["paused", "Looking at the past"]
    : pulse?.controller_silent ? ["blocked", "The controller does not answer"]
    : pulse?.controller ? ["done", "Controller running"]
    : ["blocked", "No controller is running"];
  const loss = !error && pulse?.loss && `. The log was replaced, and lost position ${pulse.loss.position}`;
  byId("notice").dataset.state = loss ? "failed" : state;
  if (pulse || error) show(byId("notice"), icon(loss ? "failed" : state), text + (loss || ""));
  document.body.classList.toggle("stale", Boolean(unreachable));
  document.body.classList.toggle("unattended", unattended());
}

function refresh() {
  drawNotice();
  if (latest.pulse) showMoment(board.answer, chosen.at, Math.max(latest.pulse.position, board.answer?.position ?? 0));
  for (const feed of feeds) feed.refresh();
}

function fillControls() {
  const values = { search: chosen.q ?? "", filter: chosen.filter ?? "", order: chosen.order ?? "attention", span: chosen.span ?? "all" };
  for (const [id, value] of Object.entries(values)) if (byId(id).value !== value) byId(id).value = value;
}

onAnswer((error) => {
  if (!error) return refresh();
  // What has failed is asked again at the next pulse.
  drawNotice();
  drawDetails();
  if (!fleet.error) fleet.refresh();
});

onChoice(() => {
  fillControls();
  refresh();
  // A move in time is drawn when its answer comes, which keeps the slider quick beside a large grid.
  if (drawn !== (drawn = varied({ at: null }))) drawPage();
  drawDetails();
  if (place === (place = whereabouts())) return;
  for (const each of [byId("page"), byId("grid"), document.documentElement]) each.scrollTop = 0;
  if (document.activeElement !== byId("search")) document.querySelector("main").focus({ preventScroll: true });
});

const actions = {
  open: ({ step, node, stack }) => choose({ view: null, step, node, stack: stack ?? chosen.stack }),
  travel: ({ at }) => choose({ at: at ? Number(at) : null }),
  only: ({ state }) => choose({ state: chosen.state === state ? null : state }),
  close() {
    if (!task()) return;
    choose(on("node") ? { stack: null, step: null } : { step: null, node: null });
    (on("stack") ? byId("grid") : opener)?.focus();
  },
};

document.addEventListener("click", ({ target }) => {
  const control = target.closest("[data-do]");
  opener = target.closest("#page a") ?? opener;
  if (control) actions[control.dataset.do](control.dataset);
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("dialog, select, input:not([type=range])")) return;
  const go = (by) => () => latest.pulse && slideTo(Math.max(1, (chosen.at ?? latest.pulse.position) + by));
  const shortcut = {
    "/": () => byId(on("stack") && !lost() ? "filter" : "search").focus(),
    s: () => byId("search").focus(),
    f: () => (location.hash = link({})),
    l: () => choose({ at: null }),
    Escape: actions.close,
    "[": go(-1),
    "]": go(1),
  }[event.key];
  if (!shortcut) return;
  event.preventDefault();
  shortcut();
});

const slideTo = (position) => adjust({ at: position >= Number(byId("slider").max) ? null : position });

byId("search").addEventListener("input", ({ target }) => {
  const others = Object.keys(chosen).filter((key) => key !== "at" && !(on("nodes") && key === "state"));
  adjust({ ...Object.fromEntries(others.map((key) => [key, null])), view: "nodes", q: target.value || null }, "search");
});
byId("search").addEventListener("keydown", ({ key }) => {
  if (key === "Enter" || key === "ArrowDown") byId("page").querySelector(".note.chips a, td a")?.focus();
});
byId("filter").addEventListener("input", ({ target }) => adjust({ filter: target.value || null }));
byId("order").addEventListener("input", ({ target }) => choose({ order: target.value }));
byId("slider").addEventListener("input", ({ target }) => slideTo(Number(target.value)));
byId("span").addEventListener("input", ({ target }) => choose({ span: target.value }));
new ResizeObserver(() => showSummary(board.answer, chosen.stack)).observe(byId("summary"));
addEventListener("resize", chart.draw);

const root = document.documentElement;
const darkSystem = matchMedia("(prefers-color-scheme: dark)");
root.style.colorScheme = localStorage.getItem("theme") ?? "";
darkSystem.addEventListener("change", drawPage);
byId("theme").addEventListener("click", () => {
  const dark = root.style.colorScheme ? root.style.colorScheme === "dark" : darkSystem.matches;
  localStorage.setItem("theme", (root.style.colorScheme = dark ? "light" : "dark"));
  drawPage();
});

fillControls();
drawPage();
for (;;) {
  if (!document.hidden) {
    try {
      const before = unattended();
      [latest.pulse, unreachable] = [await ask("pulse", { after: latest.pulse?.position }), ""];
      latest.beats += 1;
      refresh();
      if (before !== unattended()) [drawPage, drawDetails].forEach((draw) => draw());
    } catch (error) {
      unreachable = error.message;
      drawNotice();
    }
  }
  await new Promise((resolve) => setTimeout(resolve, unreachable ? RETRY_MS : LEAST_PAUSE_MS));
}
