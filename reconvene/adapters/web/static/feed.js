// The server's answers, kept fresh.

import { chosen } from "./address.js";
import { ask } from "./server.js";

/** The latest word on the log and the controller, and how many there have been. */
export const latest = { pulse: null, beats: 0 };
export const feeds = [];
let listener;

/** What an answer about the moment in view goes stale with. */
export const version = () => (chosen.at === null ? latest.pulse.position : null);

/** With no controller the log stands still, so what it last said of nodes and of work may be long untrue. */
export const unattended = () =>
  chosen.at === null && Boolean(latest.pulse) && (!latest.pulse.controller || Boolean(latest.pulse.controller_silent));

export function onAnswer(callback) {
  listener = callback;
}

const subjectOf = ({ stack, step, node, revision }) => JSON.stringify([stack, step, node, revision]);

/**
 * One kind of answer. `wanted()` gives what to ask and a version, or nothing. One request is in flight at a
 * time, so dragging the slider skips the positions that the server has no time for. An old answer stays
 * until the next comes, unless it is about another stack, step, node or revision.
 */
export class Feed {
  answer = null;
  asked = null;
  error = "";
  #subject = null;
  #have = null;
  #busy = false;

  constructor(question, wanted, draw) {
    Object.assign(this, { question, wanted, draw });
    feeds.push(this);
  }

  async refresh() {
    const wanted = latest.pulse && this.wanted();
    const key = JSON.stringify([wanted, latest.pulse?.loss]);
    const subject = wanted ? subjectOf(wanted[0]) : null;
    if (subject !== this.#subject) {
      [this.answer, this.error, this.#have, this.#subject] = [null, "", null, subject];
      this.draw();
    }
    if (!wanted || this.#busy || key === this.#have) return;
    this.#busy = true;
    const [answer, error] = await ask(this.question, wanted[0]).then((got) => [got, ""], (bad) => [null, bad.message]);
    this.#busy = false;
    if (subject !== this.#subject) return this.refresh();
    this.error = error;
    if (!error) [this.answer, this.asked, this.#have] = [answer, wanted[0], key];
    this.draw();
    listener(error);
  }
}
