// Nodes by steps. Only the rows in view exist as elements; the overview paints them all.

import { chosen, link } from "./address.js";
import { byId, h, icon, opens, show } from "./dom.js";
import { nodeLink } from "./parts.js";
import { STATES, nodeName, number, plural } from "./words.js";

const LEAST_ROW_PIXELS = 32;
/** The type of node names, as panels.css sets it, and the most of the grid's width that they may take. */
const NAME = { letter: 7.3, line: 15, padding: 22, least: 100, share: 0.5 };
const SPARE_ROWS = 4;
const CHIP_TITLES = { offline: "Nodes that are offline", done: "Nodes whose tasks are all done" };
const byName = new Intl.Collator("en", { numeric: true }).compare;
const element = byId("grid");

let grid = null;
let opened = null;
let rowPixels = LEAST_ROW_PIXELS;
let listedFor = null;
let cursor = { node: null, step: null };
let sorted = { names: null, rows: [] };
/** Indexes into `grid.nodes` of the rows that pass the filters, in the order shown. */
let listed = [];

const lookAt = (column, row) => grid.looks[column.cells[row]];

export function showGrid(next, task) {
  [grid, opened] = [next, task];
  byId("nodes").hidden = !grid;
  if (!grid) return;
  const names = grid.nodes.join(" ");
  if (names !== sorted.names) {
    sorted = { names, rows: [...grid.nodes.keys()].sort((a, b) => byName(grid.nodes[a], grid.nodes[b])) };
  }
  if (listedFor !== (listedFor = JSON.stringify([chosen.filter, chosen.state, chosen.order]))) element.scrollTop = 0;
  element.style.setProperty("--steps", Math.max(1, grid.columns.length));
  show(byId("head"), h("div", { role: "columnheader" }, "Node"),
    grid.columns.map(({ step }) => h("div", { role: "columnheader" }, step)));
  list();
}

/** A name is never cut, since any part of it may be what tells it from the next. Long ones make taller rows. */
function fitNames() {
  const letters = (node) => flagsOf(node).reduce((count, flag) => count + flag.length + 3, nodeName(node).length);
  const longest = grid.nodes.reduce((most, node) => Math.max(most, letters(node)), 1);
  const room = Math.max(NAME.least, NAME.share * element.parentElement.clientWidth);
  const lines = Math.ceil(longest / Math.floor((room - NAME.padding) / NAME.letter));
  rowPixels = Math.max(LEAST_ROW_PIXELS, lines * NAME.line + 6);
  const width = Math.max(NAME.least, Math.ceil(longest / lines) * NAME.letter + NAME.padding);
  element.style.setProperty("--names", `${width}px`);
  element.style.setProperty("--row", `${rowPixels}px`);
}

function list() {
  fitNames();
  const [text, onlyState] = [(chosen.filter ?? "").trim().toLowerCase(), chosen.state];
  const nodesIn = Object.fromEntries([...STATES, "offline"].map((state) => [state, 0]));
  const [urgent, busy, calm] = [[[], [], [], []], [], []];
  for (const row of sorted.rows) {
    const node = grid.nodes[row];
    if (!node.toLowerCase().includes(text)) continue;
    const states = new Set(grid.columns.map((column) => lookAt(column, row)?.state));
    states.delete(undefined);
    if (states.size > 1) states.delete("done");
    if (flagsOf(node).includes("offline")) states.add("offline");
    if (node) for (const state of states) nodesIn[state] += 1;
    if (onlyState && !states.has(onlyState)) continue;
    const rank = chosen.order !== "name" ? STATES.findIndex((state) => states.has(state)) : -1;
    // Rows that all fit in view keep their places while they run, which is easier on the eye.
    const rises = STATES[rank] === "running" && grid.nodes.length * rowPixels > element.clientHeight;
    (urgent[rank] ?? (rises ? busy : calm)).push(row);
  }
  listed = [...urgent, busy, calm].flat();
  const chip = ([state, count]) => (count > 0 || state === onlyState) &&
    h("button.chip", {
      "data-do": "only", "data-state": state, "aria-pressed": state === onlyState,
      title: CHIP_TITLES[state] ?? `Nodes with a task that is ${state}`,
    }, icon(state), `${state} `, h("b", {}, number(count)));
  show(byId("states"), Object.entries(nodesIn).map(chip));
  const some = listed.length < grid.nodes.length;
  const nodes = listed.filter((row) => grid.nodes[row]).length;
  show(byId("shown"), some && `${number(nodes)} of ${plural(grid.nodes.filter(Boolean).length, "node")}`);
  element.setAttribute("aria-rowcount", listed.length + 1);
  byId("rows").style.height = `${listed.length * rowPixels}px`;
  paintOverview();
  drawRows();
}

const flagsOf = (node) => (Object.hasOwn(grid.flags, node) ? grid.flags[node] : []);

/** Where the cursor stands. It follows its node when the rows move. */
function place() {
  const row = grid.nodes.indexOf(cursor.node);
  const column = grid.columns.findIndex(({ step }) => step === cursor.step);
  return [Math.max(0, listed.indexOf(row)), Math.max(0, column)];
}

function drawRows() {
  if (!grid) return;
  const first = Math.max(0, Math.floor(element.scrollTop / rowPixels) - SPARE_ROWS);
  const count = Math.ceil(element.clientHeight / rowPixels) + 2 * SPARE_ROWS;
  const [line, column] = place();
  const rows = listed.slice(first, first + count).map((row, offset) =>
    drawRow(row, first + offset, first + offset === line ? column : -1));
  show(byId("rows"), rows.length ? rows : h("p.empty", {}, "No node matches."));
  element.setAttribute("aria-activedescendant", "cursor");
  const whole = element.scrollHeight;
  byId("overview").lastElementChild.style.cssText =
    `top:${(100 * element.scrollTop) / whole}%;height:${(100 * element.clientHeight) / whole}%`;
}

function drawRow(row, line, cursorColumn) {
  const node = grid.nodes[row];
  const cell = (column, index) => {
    const look = lookAt(column, row);
    const told = !look ? "no task" : look.text === look.state ? look.state : `${look.state}: ${look.text}`;
    return h("div.cell", {
      role: "gridcell", id: index === cursorColumn ? "cursor" : null, title: told,
      "aria-label": `${column.step} on ${nodeName(node)}: ${told}`, "data-state": look?.state,
      "aria-selected": opened?.step === column.step && opened?.node === node,
      ...(look && opens(column.step, node)),
    }, look && [icon(look.state), h("span", {}, look.text)]);
  };
  return h("div", { role: "row", "aria-rowindex": line + 2, style: `top:${line * rowPixels}px` },
    h("div", { role: "rowheader", title: node }, h("div", {}, node ? nodeLink(node, { tabindex: -1 }) : nodeName(node),
      flagsOf(node).map((flag) => h("span.tag", {}, flag === "unknown" ? "unheard" : flag)))),
    grid.columns.map(cell));
}

/** Each line of pixels takes the most urgent state among its rows, so one failure in 10,000 still shows. */
function paintOverview() {
  const overview = byId("overview");
  overview.hidden = listed.length * rowPixels + byId("head").offsetHeight <= element.clientHeight;
  if (overview.hidden) return;
  const canvas = overview.firstElementChild;
  const lines = Math.min(listed.length, Math.ceil(element.clientHeight / 2));
  [canvas.width, canvas.height] = [grid.columns.length * 12, lines];
  const pen = canvas.getContext("2d");
  const colours = STATES.map((state) => {
    canvas.dataset.state = state;
    return getComputedStyle(canvas).color;
  });
  const ranks = grid.looks.map((look) => STATES.indexOf(look.state));
  grid.columns.forEach(({ cells }, x) => {
    const worst = new Array(lines).fill(STATES.length);
    listed.forEach((row, index) => {
      const y = Math.floor((index * lines) / listed.length);
      worst[y] = Math.min(worst[y], ranks[cells[row]] ?? STATES.length);
    });
    for (const [rank, state] of [...STATES.entries()].reverse()) {
      const calm = ["waiting", "done"].includes(state);
      const height = calm || state === "running" || lines === listed.length ? 1 : 3;
      [pen.fillStyle, pen.globalAlpha] = [colours[rank], calm ? 0.4 : 1];
      worst.forEach((each, y) => {
        if (each === rank) pen.fillRect(x * 12 + (calm ? 2 : 0), Math.min(y, lines - height), calm ? 8 : 12, height);
      });
    }
  });
}

element.addEventListener("keydown", (event) => {
  if (!listed.length || !grid.columns.length || event.altKey || event.metaKey) return;
  const page = Math.floor(element.clientHeight / rowPixels) - 1;
  const choose = event.key === "Enter" || event.key === " ";
  const visit = event.key === "n" && !event.ctrlKey;
  const move = choose || visit ? [0, 0] : {
    ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1],
    PageUp: [-page, 0], PageDown: [page, 0], Home: [-Infinity, 0], End: [Infinity, 0],
  }[event.key];
  if (!move) return;
  event.preventDefault();
  const [line, column] = place().map((at, axis) =>
    Math.max(0, Math.min(at + move[axis], [listed, grid.columns][axis].length - 1)));
  cursor = { node: grid.nodes[listed[line]], step: grid.columns[column].step };
  const lowest = (line + 1) * rowPixels + byId("head").offsetHeight - element.clientHeight;
  element.scrollTop = Math.max(lowest, Math.min(element.scrollTop, line * rowPixels));
  drawRows();
  byId("cursor")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  if (choose) byId("cursor")?.click();
  if (visit && cursor.node) location.hash = link({ view: "node", node: cursor.node });
});

element.addEventListener("click", ({ target }) => {
  const cell = target.closest("[data-step]");
  if (cell) cursor = { node: cell.dataset.node, step: cell.dataset.step };
});

for (const kind of ["pointerdown", "pointermove"]) {
  byId("overview").addEventListener(kind, ({ buttons, clientY, currentTarget }) => {
    const { top, height } = currentTarget.getBoundingClientRect();
    if (buttons) element.scrollTop = ((clientY - top) / height) * element.scrollHeight - element.clientHeight / 2;
  });
}

element.addEventListener("scroll", drawRows);
new ResizeObserver(() => grid && list()).observe(element);
