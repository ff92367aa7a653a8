// One task: why it stands as it does, its attempts with their output, and its node.

import { badge, byId, h, icon, opens, show } from "./dom.js";
import { clock, duration, nodeName, number, plural } from "./words.js";

const OUTCOMES = { succeeded: "done", failed: "failed", running: "running", interrupted: "held" };
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

export function showDetails(task, detail, live) {
  const pane = byId("details");
  pane.hidden = !task;
  if (!task) return;
  show(pane,
    h("div.title", {}, h("h2", {}, task.step, h("span.quiet", {}, " on "), nodeName(task.node)),
      detail?.state && badge(detail.state),
      h("button", { "data-do": "close", "aria-label": "Close the details" }, "✕")),
    detail ? sections(detail, live) : h("p.quiet", {}, "Reading the log…"));
}

const section = (title, ...content) => h("section", {}, h("h3", {}, title), content);

function sections({ position, state, chain, remedy, outputs, attempts, earlier_attempts, node }, live) {
  return [
    !live && h("p.quiet", {}, `As of position ${number(position)}.`),
    !state && h("p", {}, "The step has no task here at this point of the log."),
    chain.length > 0 && section("Why", h("ol.chain", {}, chain.map(cause)),
      remedy && h("p.remedy", {}, h("span.quiet", {}, "To clear it"), h("code", {}, remedy))),
    attempts.length > 0 && section("Attempts", attempts.map((each) => attempt(each, live)),
      earlier_attempts > 0 && h("p.quiet", {}, `and ${plural(earlier_attempts, "earlier attempt")}`)),
    Object.keys(outputs).length > 0 && section("Outputs", facts(Object.entries(outputs))),
    node && section("Node", facts([
      ["state", `${node.state}, ${node.link === "unknown" ? "not heard from" : node.link}`],
      ["problem", node.problem],
      ["groups", node.groups.join(", ") || null],
      ["agent", node.version],
      ...Object.entries(node.vars).map(([name, value]) => [`vars.${name}`, value]),
    ])),
  ];
}

function cause({ stack, step, node, state, reason }, index) {
  const where = index > 0 && h("button.link", opens(step, node, stack), `${step} on ${nodeName(node)}`);
  return h("li", {}, icon(state), h("div", {}, where, h("div", {}, reason)));
}

function attempt({ id, purpose, revision, because, position, time, seconds, outcome, exit_code, error, output }, live) {
  const state = OUTCOMES[outcome] ?? "waiting";
  const unseen = outcome === "running" && (live ? "No output yet." : "Its output is logged when it ends.");
  return h("article.attempt", {},
    h("div", {}, icon(state), h("b", {}, outcome), purpose !== "run" && h("span.tag", {}, purpose),
      exit_code > 0 && h("span.tag", {}, `exit ${exit_code}`), h("span.quiet", {}, duration(seconds)),
      h("button.link", { "data-do": "travel", "data-at": position, title: "Go to when it began" }, clock(time))),
    h("p.quiet", {}, `Revision ${revision}${because.length ? `, because ${because.join("; ")}` : ""}`),
    error && h("p", {}, error),
    output
      ? h("div.output", { tabindex: 0, role: "group", "aria-label": "Output" }, h("pre", {}, output.replace(TERMINAL_CODES, "")))
      : unseen && h("p.quiet", {}, unseen),
    h("p.id.quiet", {}, id));
}

function facts(pairs) {
  const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  return h("dl", {}, pairs.filter(([, value]) => value !== null)
    .map(([name, value]) => [h("dt", {}, name), h("dd", {}, text(value))]));
}
