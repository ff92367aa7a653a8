// What is in view lives in the address, so that a link, a reload and Back all give the same page.

const TYPING_MS = 200;

/** The address's parameters. One that is absent is undefined, but `at` is a number or null. */
export let chosen = read();
let listener;
let unwritten = null;
let adjusted = null;

function read() {
  const given = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  return { ...given, at: /^\d+$/.test(given.at) ? Number(given.at) : null };
}

const query = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value != null));

/** A link to another page, at the moment that is in view. */
export const link = (values) => `#${query({ at: chosen.at, ...values })}`;

/** A link to this page, with some of it changed. */
export const varied = (changes) => `#${query({ ...chosen, ...changes })}`;

export function page() {
  if (chosen.view === "nodes") return "nodes";
  if (chosen.view === "node" && chosen.node) return "node";
  if (!chosen.stack) return "fleet";
  return chosen.revision ? "revision" : chosen.view === "revisions" ? "revisions" : "stack";
}

function write() {
  if (unwritten === null) return;
  clearTimeout(unwritten);
  unwritten = null;
  history.replaceState(null, "", varied({}));
}

/** Change what is in view, as one step that Back undoes. */
export function choose(changes) {
  write();
  if (varied(changes) !== varied({})) history.pushState(null, "", varied(changes));
  [chosen, adjusted] = [read(), null];
  listener();
}

/** The same for typing and dragging: Back undoes a whole run of changes made with one control. */
export function adjust(changes, control = Object.keys(changes).join()) {
  if (control === adjusted) {
    chosen = { ...chosen, ...changes };
    // Browsers limit how often the address may change.
    unwritten ??= setTimeout(write, TYPING_MS);
    listener();
  } else if (varied(changes) !== varied({})) {
    choose(changes);
    adjusted = control;
  }
}

export function onChoice(callback) {
  listener = callback;
}

document.addEventListener("click", write, { capture: true });
addEventListener("hashchange", () => {
  clearTimeout(unwritten);
  [chosen, adjusted, unwritten] = [read(), null, null];
  listener();
});
