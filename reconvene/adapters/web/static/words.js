// How numbers, times and states are written.

/** The states of a cell, the most urgent first. */
export const STATES = ["failed", "held", "down", "blocked", "running", "waiting", "done"];

export const number = (count) => count.toLocaleString("en");

export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const sum = (counts) => Object.values(counts).reduce((total, count) => total + count, 0);

export const nodeName = (node) => node || "(any node)";

export function clock(seconds) {
  const date = new Date(seconds * 1000);
  const time = date.toLocaleTimeString("en-GB");
  return date.toDateString() === new Date().toDateString() ? time : `${date.toLocaleDateString("sv")} ${time}`;
}

/** A time that can be passed on: with its date and the browser's zone. */
export function dated(seconds) {
  const date = new Date(seconds * 1000);
  return `${date.toLocaleDateString("sv")} ${date.toLocaleTimeString("en-GB", { timeStyle: "long" })}`;
}

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}
