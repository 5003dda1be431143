// What both views are made of.

/** @import {ByState, Covered, Culprit, Finding, Named, State} from "./shapes.js" */
/** @import {Child} from "./dom.js" */
import { h } from "./dom.js";
import { duration, percent, period, when } from "./format.js";
import { workloadLink } from "./place.js";
import { isLive, spanOf } from "./span.js";

/** @type {State[]} */
export const WAITING = ["woken", "preempted", "throttled", "blocked", "iowait"];
/** @type {State[]} */
export const AWAKE = ["running", ...WAITING];

/** @type {Record<State, string>} */
const MEANINGS = {
  running: "On a CPU",
  woken: "Woken, and waiting for a CPU",
  preempted: "Taken off a CPU, and waiting to get one back",
  throttled: "Held back by a CPU limit",
  blocked: "In uninterruptible sleep, not for I/O",
  iowait: "In uninterruptible sleep for I/O",
  sleeping: "Asleep by choice",
  other: "Stopped, frozen, or an idle kernel thread",
};

/** @type {Record<string, string>} */
export const REASONS = {
  futex: "a lock or a condition in the program, or an idle pool",
  poll: "any of several events",
  timer: "a timer",
  socket: "a socket",
  pipe: "a pipe",
  file: "a file or a disk",
  sync: "data to reach the disk",
  fault: "a page fault",
  memory: "reclaim, swap or a page that was evicted",
  lock: "a lock in the kernel",
  child: "a child process",
  other: "something else",
};

/** @type {Record<string, string>} */
export const CAUSES = {
  self: "its own tasks",
  neighbor: "other workloads",
  kernel: "kernel threads",
  idle: "an idle CPU waking",
  unattributed: "unknown",
};

/**
 * @param {ByState} values
 * @param {State[]} [states] All, unless given.
 */
export function sum(values, states) {
  const parts = states?.map((state) => values[state]) ?? Object.values(values);
  return parts.reduce((total, part) => total + part, 0);
}

/**
 * The share of the time awake.
 * @param {ByState} time
 * @param {State} state
 */
export function share(time, state) {
  return time[state] / (sum(time, AWAKE) || 1);
}

/** @param {State} state */
export function stateName(state) {
  return h("span", { class: `state ${state}`, title: MEANINGS[state] }, state);
}

/** @param {{state: State, reason?: string | null}} wait */
export function stateAndReason({ state, reason }) {
  const why =
    reason && h("span", { title: `Waits for ${REASONS[reason]}` }, `\u00a0·\u00a0${reason}`);
  return h("span", {}, stateName(state), why);
}

/** @param {ByState} time */
export function stateBar(time) {
  const states = AWAKE.filter((state) => share(time, state) >= 0.005);
  const text = states.map((state) => `${state} ${percent(share(time, state))}`).join(", ");
  const parts = states.map((state) =>
    h("i", { class: state, style: `flex: ${100 * share(time, state)}` }),
  );
  return h("span", { class: "bar", role: "img", "aria-label": text, title: text }, ...parts);
}

/** @param {Named & {ended?: string | null}} group */
export function workloadName({ name, place, labels, ended }) {
  return h(
    "span",
    { class: "name" },
    h("a", { href: workloadLink(labels) }, name),
    ended && h("span", { class: "badge ended" }, `ended ${when(ended)}`),
    " ",
    h("small", { title: place }, place),
  );
}

/**
 * The `data-key` of a group's row or card.
 * @param {Named} group
 */
export function keyOf({ labels }) {
  return JSON.stringify(labels);
}

/** @param {Culprit} culprit */
export function culpritName({ group, cause }) {
  return group ? workloadName(group) : h("span", { class: "name" }, CAUSES[cause]);
}

/** @param {{finding: Finding}} group */
export function badge({ finding }) {
  return h("span", { class: `badge ${finding.kind}` }, finding.kind);
}

/** @param {{finding: Finding}} group */
export function remedy({ finding }) {
  return finding.remedy && h("small", { class: "remedy" }, finding.remedy);
}

/**
 * @param {string} title
 * @param {Child} note
 * @param {Child[]} content
 */
export function panel(title, note, ...content) {
  const heading = h("h2", { tabindex: "-1" }, title, " ", h("small", {}, note));
  return h("section", {}, heading, ...content);
}

/**
 * @param {Child} name
 * @param {Child} value
 */
export function figure(name, value) {
  return h("span", {}, name, " ", h("b", {}, value));
}

/** @param {Child[]} text */
export function aside(...text) {
  return h("p", { class: "aside" }, ...text);
}

/**
 * What some numbers cover, as the end of a sentence.
 * @param {Covered} covered
 */
export function during(covered) {
  const [from, to] = spanOf(covered);
  if (!isLive()) return `from ${period([from, to], "to")}`;
  const grain = to - from < 120_000 ? 1 : 60;
  return `in the last ${duration(Math.max(1, Math.round((to - from) / 1000 / grain)) * grain)}`;
}

/**
 * A small table of names and their numbers.
 * @param {Child[][]} rows
 */
export function figures(rows) {
  const row = (/** @type {Child[]} */ cells) =>
    h("tr", {}, ...cells.map((cell, at) => h("td", { class: at ? "number" : "grow" }, cell)));
  return h("table", { class: "plain" }, h("tbody", {}, ...rows.map(row)));
}
