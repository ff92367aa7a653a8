// Keeps the page in step with what is chosen and with the log. What is chosen lives in the address.

import { showDetails } from "./details.js";
import { byId, icon, show } from "./dom.js";
import { filterByState, showGrid } from "./grid.js";
import { showSummary } from "./summary.js";
import { showChart, showMoment } from "./timeline.js";

const LEAST_PAUSE_MS = 150;
const RETRY_MS = 1000;
const ADDRESS_MS = 200;

let chosen = fromAddress();
let pulse = null;
let unreachable = "";
let beats = 0;
let addressTimer;

function fromAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const at = /^\d+$/.test(given.get("at")) ? Number(given.get("at")) : null;
  return { stack: given.get("stack"), at, step: given.get("step"), node: given.get("node") };
}

const query = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value != null));

async function ask(question, values) {
  const response = await fetch(`api/${question}?${query(values)}`).catch(() => {
    throw new Error("Connection lost; trying again");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

/**
 * One kind of answer, kept fresh. `wanted()` gives what to ask and a version, or nothing. One request is in
 * flight at a time, so dragging the slider skips the positions that the server has no time for.
 */
class Feed {
  answer = null;
  asked = null;
  error = "";
  #have = null;
  #busy = false;

  constructor(question, wanted, draw) {
    Object.assign(this, { question, wanted, draw });
  }

  async refresh() {
    const wanted = this.wanted();
    const key = JSON.stringify([wanted, pulse?.loss]);
    if (!wanted) [this.answer, this.error, this.#have] = [null, "", null];
    if (!wanted || this.#busy || key === this.#have) return;
    this.#busy = true;
    try {
      this.answer = await ask(this.question, wanted[0]);
      [this.asked, this.error, this.#have] = [wanted[0], "", key];
    } catch (error) {
      this.error = error.message;
    }
    this.#busy = false;
    this.draw();
    if (this.error) drawNotice();
    else refresh();
  }
}

const stack = () => chosen.stack ?? board.answer?.grid?.name;
const task = () => (chosen.step ? { step: chosen.step, node: chosen.node ?? "" } : null);
const version = () => (chosen.at === null ? pulse?.position : null);

function since() {
  if (byId("span").value !== "revision") return 0;
  return chart.answer?.marks.findLast((mark) => mark.kind === "revision_applied")?.position ?? 0;
}

const board = new Feed("board", () => pulse && [{ stack: chosen.stack, at: chosen.at }, version()], drawBoard);
const chart = new Feed(
  "timeline",
  () => stack() && board.answer && [{ stack: stack(), since: since() }, pulse.position],
  () => showChart(chart.answer),
);
const detail = new Feed(
  "task",
  () => {
    // A running script's output grows while the log stands still.
    const running = chosen.at === null && detail.answer?.attempts[0]?.outcome === "running";
    return stack() && task() && [{ stack: stack(), ...task(), at: chosen.at }, version(), running && beats];
  },
  drawDetails,
);
const feeds = [board, chart, detail];

function drawBoard() {
  if (!board.answer) return;
  showSummary(board.answer, stack());
  showGrid(board.answer.grid, task());
}

function drawDetails() {
  const fits = detail.asked?.step === chosen.step && detail.asked?.node === task()?.node;
  showDetails(task(), fits ? detail.answer : null, detail.asked?.at === null);
}

function drawNotice() {
  const error = unreachable || feeds.find((feed) => feed.error)?.error;
  const [state, text] = error ? ["failed", error]
    : chosen.at !== null ? ["paused", "Looking at the past"]
    : pulse?.controller_silent ? ["blocked", "The controller does not answer"]
    : pulse?.controller ? ["done", "Controller running"]
    : ["blocked", "No controller is running"];
  const loss = !error && pulse?.loss && `. The log was replaced, and lost position ${pulse.loss.position}`;
  byId("notice").dataset.state = loss ? "failed" : state;
  if (pulse || error) show(byId("notice"), icon(loss ? "failed" : state), text + (loss || ""));
  document.body.classList.toggle("stale", Boolean(unreachable));
}

function refresh() {
  drawNotice();
  if (pulse) showMoment(board.answer, chosen.at, Math.max(pulse.position, board.answer?.position ?? 0));
  for (const feed of feeds) feed.refresh();
}

function choose(changes) {
  const moved = Object.keys(changes).join() === "at";
  chosen = { ...chosen, stack: stack(), ...changes };
  // Browsers limit how often the address may change.
  clearTimeout(addressTimer);
  addressTimer = setTimeout(() => history.replaceState(null, "", `#${query(chosen)}`), ADDRESS_MS);
  drawDetails();
  if (!moved) drawBoard();
  refresh();
}

const actions = {
  stack: ({ stack }) => choose({ stack, step: null, node: null }),
  open: ({ step, node, stack: other }) => choose({ step, node, stack: other ?? stack() }),
  travel: ({ at }) => choose({ at: at ? Number(at) : null }),
  only: ({ state }) => filterByState(state),
  close() {
    choose({ step: null, node: null });
    byId("grid").focus();
  },
};

document.addEventListener("click", ({ target }) => {
  const control = target.closest("[data-do]");
  if (control) actions[control.dataset.do](control.dataset);
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target === byId("filter")) return;
  const go = (by) => () => pulse && slideTo(Math.max(1, (chosen.at ?? pulse.position) + by));
  const shortcut = {
    "/": () => byId("filter").focus(), Escape: actions.close, "[": go(-1), "]": go(1), l: () => choose({ at: null }),
  }[event.key];
  if (!shortcut) return;
  event.preventDefault();
  shortcut();
});

const slideTo = (position) => choose({ at: position >= Number(byId("slider").max) ? null : position });

byId("slider").addEventListener("input", ({ target }) => slideTo(Number(target.value)));
byId("span").addEventListener("input", refresh);
addEventListener("hashchange", () => choose(fromAddress()));
new ResizeObserver(() => board.answer && showSummary(board.answer, stack())).observe(byId("summary"));
addEventListener("resize", chart.draw);

const root = document.documentElement;
const darkSystem = matchMedia("(prefers-color-scheme: dark)");
root.style.colorScheme = localStorage.getItem("theme") ?? "";
darkSystem.addEventListener("change", drawBoard);
byId("theme").addEventListener("click", () => {
  const dark = root.style.colorScheme ? root.style.colorScheme === "dark" : darkSystem.matches;
  localStorage.setItem("theme", (root.style.colorScheme = dark ? "light" : "dark"));
  drawBoard();
});

for (;;) {
  if (!document.hidden) {
    try {
      [pulse, unreachable] = [await ask("pulse", { after: pulse?.position }), ""];
      beats += 1;
      refresh();
    } catch (error) {
      unreachable = error.message;
      drawNotice();
    }
  }
  await new Promise((resolve) => setTimeout(resolve, unreachable ? RETRY_MS : LEAST_PAUSE_MS));
}
