// One task: why it stands as it does, its attempts with their output, and its node.

import { chosen } from "./address.js";
import { badge, byId, h, icon, opens, show } from "./dom.js";
import { believed, command, facts, nodeLink, printed, revisionLink } from "./parts.js";
import { dated, duration, nodeName, number, plural } from "./words.js";

const OUTCOMES = { succeeded: "done", failed: "failed", running: "running", interrupted: "held" };

export function showDetails(task, detail, live) {
  const pane = byId("details");
  pane.hidden = !task;
  if (!task) return;
  show(pane,
    h("div.title", {}, h("h2", {}, task.step, h("span.quiet", {}, " on "), task.node ? nodeLink(task.node) : nodeName(task.node)),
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
      remedy && h("p.remedy", {}, h("span.quiet", {}, "To clear it"), command(remedy))),
    attempts.length > 0 && section("Attempts", attempts.map((each) => attempt(each, live)),
      earlier_attempts > 0 && h("p.quiet", {}, `and ${plural(earlier_attempts, "earlier attempt")}`)),
    Object.keys(outputs).length > 0 && section("Outputs", facts(Object.entries(outputs))),
    node && section("Node", facts([
      ["state", `${node.state}, ${node.link === "unknown" ? "not heard from" : believed(node.link)}`],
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
      h("button.link", { "data-do": "travel", "data-at": position, title: "Go to when it began" }, dated(time))),
    h("p.quiet", {}, revisionLink(chosen.stack, revision, `Revision ${revision}`),
      because.length > 0 && `, because ${because.join("; ")}`),
    error && h("p", {}, error),
    output ? printed(output) : unseen && h("p.quiet", {}, unseen),
    h("p.id.quiet", {}, id));
}
