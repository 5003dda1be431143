// What both views are made of.

/** @import {ByState, Culprit, Finding, Group, Named, Page, State} from "./api.js" */
/** @import {Child} from "./dom.js" */
import { h } from "./dom.js";
import { counted, duration, percent } from "./format.js";
import { changed, chosen, workloadLink } from "./place.js";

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

/**
 * @param {Named} group
 * @param {string} key Tells this link from others to the same workload.
 */
export function workloadName({ name, place, labels }, key) {
  const href = workloadLink(labels);
  return h(
    "span",
    { class: "name" },
    h("a", { href, "data-key": key + href }, name),
    " ",
    h("small", { title: place }, place),
  );
}

/**
 * @param {Culprit} culprit
 * @param {string} key
 */
export function culpritName({ group, cause }, key) {
  return group ? workloadName(group, key) : h("span", { class: "name" }, CAUSES[cause]);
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
  return h("section", {}, h("h2", {}, title, " ", h("small", {}, note)), ...content);
}

/**
 * @param {Child} name
 * @param {string} value
 */
export function figure(name, value) {
  return h("span", {}, name, " ", h("b", {}, value));
}

/** @param {string} text */
export function aside(text) {
  return h("p", { class: "aside" }, text);
}

/**
 * What some numbers cover.
 * @param {{seconds: number}} numbers
 */
export function covered({ seconds }) {
  const grain = seconds < 120 ? 1 : 60;
  return `in the last ${duration(Math.max(1, Math.round(seconds / grain)) * grain)}`;
}

/**
 * @template Item
 * @typedef {object} Column
 * @property {string} title
 * @property {string} [sort] The API's name for its order.
 * @property {string} [kind] Its classes: `number`, and `wide` or `wider` for those that a narrow window drops.
 * @property {string} [help]
 * @property {(item: Item) => Child} cell
 */

export const ROWS = 25;

/** The API's parameters for the table that the URL asks for. */
export function tableQuery() {
  return { sort: chosen("sort"), order: chosen("order"), offset: chosen("offset"), limit: ROWS };
}

/**
 * One page of a table. Its headings and its pager are links.
 *
 * @template Item
 * @param {Column<Item>[]} columns
 * @param {Page<Item>} page
 * @param {string} noun
 * @param {(item: Item) => boolean} isQuiet
 */
export function table(columns, page, noun, isQuiet) {
  const row = (/** @type {Item} */ item) => {
    const cells = columns.map(({ kind, cell }) => h("td", { class: kind ?? null }, cell(item)));
    return h("tr", { class: isQuiet(item) ? "quiet" : null }, ...cells);
  };
  const head = h("thead", {}, h("tr", {}, ...columns.map(heading)));
  return [h("table", {}, head, h("tbody", {}, ...page.items.map(row))), pager(page, noun)];
}

/** @param {Omit<Column<never>, "cell">} column */
function heading({ title, sort, kind, help }) {
  const attributes = { scope: "col", class: kind ?? null, title: help ?? null };
  if (!sort) return h("th", attributes, title);
  const isSorted = sort === (chosen("sort") ?? "waiting");
  const order = chosen("order") ?? (["name", "tid"].includes(sort) ? "asc" : "desc");
  const reverse = order === "asc" ? "desc" : "asc";
  const href = changed({ sort, order: isSorted ? reverse : null, offset: null });
  const link = h("a", { href, "data-key": `sort ${sort}` }, title);
  return h("th", { ...attributes, "aria-sort": isSorted ? `${order}ending` : null }, link);
}

/**
 * @param {Page<unknown>} page
 * @param {string} noun
 */
function pager({ total, offset, items }, noun) {
  const step = (/** @type {string} */ text, /** @type {number} */ to) =>
    h("a", { href: changed({ offset: to > 0 ? String(to) : null }), "data-key": text }, text);
  const range =
    items.length && items.length < total ? `${offset + 1}–${offset + items.length} of ` : "";
  return h(
    "p",
    { class: "pager" },
    h("span", {}, range + counted(total, noun)),
    offset > 0 && step("Previous", Math.min(offset, total) - ROWS),
    offset + ROWS < total && step("Next", offset + ROWS),
  );
}
