// The commands that a user with `steer` or `apply` can give to the stack in view. Each is confirmed first.

import { closer, openDialog } from "./dialog.js";
import { byId, h, show } from "./dom.js";
import { user } from "./login.js";
import { request } from "./server.js";

const EFFECTS = {
  approve: "The step goes on to the nodes that wait for this approval.",
  pause: "Nothing new starts until the stack is resumed. What is running is left to finish.",
  resume: "The rollout goes on from where it stopped.",
  cancel: "Nothing new starts, and running attempts are stopped, except those that are not repeatable. " +
    "Nothing is rolled back. Resume, or a new revision, starts the stack again.",
  retry: "Every task that has failed is run again. If the stack was cancelled, it goes on.",
};

let shown = null;
/** Tells the latest dialog that the offers have changed. */
let recheck = null;

export const maySteer = () => user !== null && user.role !== "read";

const verb = (command) => command[0].toUpperCase() + command.slice(1);
const newId = () => crypto.getRandomValues(new BigUint64Array(2)).join("-");

/** `steering` is the server's answer for the stack in view, or null where nothing is to be offered. */
export function showSteering(steering) {
  shown = steering;
  show(byId("steer"), shown?.offers.length > 0 && h("span.quiet", {}, "Steer ", h("b", {}, shown.stack)), shown?.offers.map(({ command, step }, index) =>
    h("button", { type: "button", "data-offer": index, "data-command": command }, verb(command), step && ` ${step}`)));
  recheck?.();
}

function confirm({ stack, revision }, { command, step }) {
  const path = ["v1/stacks", encodeURIComponent(stack), step && `steps/${encodeURIComponent(step)}`, command];
  // A second try has the same id, so a command whose answer was lost is not given twice.
  const headers = { "Idempotency-Key": `page-${newId()}` };
  const problem = h("p.problem", { role: "alert" });
  const go = h("button.primary", { type: "button", "data-command": command }, `${verb(command)} ${step ?? stack}`);
  const dialog = openDialog(`${verb(command)} ${step ? `step ${step} of ` : ""}stack ${stack}?`,
    h("p", {}, EFFECTS[command]),
    h("p.quiet", {}, `The stack is at revision ${revision}. The log will say that ${user.name} did this.`),
    problem, h("div.choices", {}, closer("Go back"), go));
  let sending = false;
  recheck = () => {
    if (sending) return;
    const stands = shown?.stack === stack && shown.revision === revision &&
      shown.offers.some((offer) => offer.command === command && offer.step === step);
    if (go.disabled === stands) show(problem, !stands && "The stack has changed since this was offered. Go back and look again.");
    go.disabled = !stands;
  };
  go.addEventListener("click", async () => {
    if (sending) return;
    sending = true;
    try {
      await request(path.filter(Boolean).join("/"), { method: "POST", headers });
      dialog.close();
    } catch ({ status, message }) {
      show(problem, status ? message : "The server did not answer. It is safe to try again.");
      sending = false;
    }
  });
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-offer]");
  if (button) confirm(shown, shown.offers[button.dataset.offer]);
});
