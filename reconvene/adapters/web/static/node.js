// One node: its tasks in every stack, its services, its machine, and when it was offline.

import { chosen, link, varied } from "./address.js";
import { badge, h, icon } from "./dom.js";
import { unattended } from "./feed.js";
import { command, facts, note, panel, printed, reading, stackLink, stateBadge } from "./parts.js";
import { STATES, dated, duration, plural } from "./words.js";

export function nodePage(answer, absences) {
  const { node, tasks, services } = answer ?? {};
  const title = h("div.headline", {}, h("h1", {}, chosen.node), node && [
    stateBadge(node.link), node.state !== "active" && h("span.tag", {}, node.state), h("span.quiet", {}, heard(node)),
  ]);
  if (!node) return [title, answer ? note("The fleet had no such node at this point of the log.") : reading()];
  const { addresses, ...machine } = node.facts ?? {};
  return [
    title,
    node.problem && h("div.concern", { "data-state": "blocked" }, h("div", {}, icon("blocked"), node.problem)),
    h("div.columns", {},
      h("div", {},
        panel("Tasks", null, Object.keys(tasks).length ? worstFirst(tasks).map(stack) : note("It has no task.")),
        services.length > 0 && panel("Services", null, services.map((each) => service(each, node)))),
      h("div", {},
        panel("Facts", null, facts([
          ["groups", node.groups.join(", ") || null],
          ["agent", node.version],
          ...Object.entries({ ...machine, addresses: addresses?.join(", ") }).filter(([, value]) => value),
          ...Object.entries(node.vars).map(([name, value]) => [`vars.${name}`, value]),
        ]), !node.facts && note("Its agent has reported no facts.")),
        panel("Offline spells", null, absences ? spells(absences) : reading()))),
  ];
}

function heard({ link: state, last_seen: since }) {
  if (state === "unknown") return "not heard from yet";
  if (state === "online" && unattended()) return "no controller is listening for it";
  return since && `since ${dated(since)}`;
}

const opens = (stack, step) => ({ href: varied({ stack, step }), "aria-current": chosen.stack === stack && chosen.step === step });

function worstFirst(tasks) {
  const worst = ([, own]) => Math.min(...own.map(({ state }) => STATES.indexOf(state)));
  return Object.entries(tasks).sort((a, b) => worst(a) - worst(b));
}

function stack([name, tasks]) {
  const task = ({ step, state, reason, remedy, output }) =>
    h("div.entry", {},
      h("div", {}, icon(state), h("a", opens(name, step), step), h("span.quiet", {}, reason ?? state),
        STATES.indexOf(state) < STATES.indexOf("running") && command(remedy)),
      state !== "down" && printed(output));
  return h("div.need", {}, h("b", {}, stackLink(name)), h("div", {}, tasks.map(task)));
}

function service({ name, stack, step, state, exits, why, output }, node) {
  return h("div.need", {}, h("b", {}, name), h("div.entry", {},
    h("div", {}, state === "up" && node.link !== "online" ? badge("unknown") : stateBadge(state),
      h("a", opens(stack, step), `${stack}/${step}`), exits > 0 && h("span.tag", {}, plural(exits, "exit")),
      why && h("span.quiet", {}, state === "down" ? why : `last down because ${why}`), command(`reconvene logs ${stack} ${step} ${chosen.node} --service`)),
    printed(output)));
}

function spells({ latest, earlier }) {
  const spell = ({ position, began, ended }) =>
    h("li", {}, h("a", { href: link({ view: "node", node: chosen.node, at: position }) }, dated(began)),
      h("span.quiet", {}, ended === null ? "not back yet" : `for ${duration(Math.max(0, ended - began))}`));
  return latest.length
    ? [h("ol.lines", {}, latest.map(spell)), earlier > 0 && note(`and ${plural(earlier, "earlier spell")}`)]
    : note("The log has none.");
}
