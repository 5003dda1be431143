// The span of time that the page describes, its baseline, and how far the charts reach around it.

/** @import {Bounds, Status} from "./shapes.js" */
/** @import {Choices} from "./place.js" */
import { changed, chosen } from "./place.js";

/** @typedef {[from: number, to: number]} Span In milliseconds since 1970. */

const MINUTE = 60_000;
/** The windows of the live view, and their lengths. */
export const WINDOWS = new Map([
  ["1m", MINUTE],
  ["5m", 5 * MINUTE],
  ["15m", 15 * MINUTE],
  ["1h", 60 * MINUTE],
  ["6h", 360 * MINUTE],
  ["24h", 1440 * MINUTE],
]);
/** The charts reach this far at least, once the history does. */
const USUAL_REACH = 15 * MINUTE;
/** The charts are this many times as long as a selection, so that each drag zooms in. */
const CONTEXT = 6;

/** A list that was paged for one span starts over for another. */
const FIRST_PAGES = { offset: null, waits_offset: null, changes_offset: null, wait: null };

/** @param {Bounds} bounds @returns {Span} */
export function spanOf({ from, to }) {
  return [Date.parse(from), Date.parse(to)];
}

/** @param {Span} span @returns {Bounds} */
function boundsOf(span) {
  const [from, to] = span.map((time) => new Date(time).toISOString());
  return { from, to };
}

export function isLive() {
  return chosen("from") === null && chosen("to") === null;
}

export function liveWindow() {
  return chosen("window") ?? "1m";
}

/**
 * The API's parameters for the span that the address asks for.
 * @param {Status} status
 * @returns {Choices}
 */
export function spanQuery({ history }) {
  if (!history) return {};
  return isLive() ? { window: liveWindow() } : { from: chosen("from"), to: chosen("to") };
}

/**
 * The same for the whole steps that it came to, as some routes do not widen a span.
 * @param {Status} status
 * @param {Bounds} covered
 */
export function coveredQuery(status, covered) {
  return status.history && !isLive() ? inside(spanOf(covered)) : spanQuery(status);
}

/** The same for the baseline, if there is one. */
export function baselineQuery() {
  const [baseline_from, baseline_to] = [chosen("baseline_from"), chosen("baseline_to")];
  return baseline_from && baseline_to ? { baseline_from, baseline_to } : null;
}

export function baseline() {
  const query = baselineQuery();
  return query && spanOf({ from: query.baseline_from, to: query.baseline_to });
}

/**
 * The daemon widens a span to whole steps. An edge that was rounded outwards would take in one more.
 * @param {Span} span
 */
export function inside([from, to]) {
  return boundsOf([from + 1, Math.max(from + 2, to - 1)]);
}

/** @param {Span} span */
export function selectionLink(span) {
  return changed({ ...inside(span), ...FIRST_PAGES });
}

/** @param {Span | null} span */
export function baselineLink(span) {
  const bounds = span && inside(span);
  return changed({ baseline_from: bounds?.from ?? null, baseline_to: bounds?.to ?? null });
}

export function liveLink(window = chosen("window")) {
  return changed({ window, from: null, to: null, ...FIRST_PAGES });
}

/**
 * All that the daemon remembers. A young daemon's charts are a minute long, and then grow.
 * @param {Status} status
 * @returns {Span}
 */
export function remembered(status) {
  const now = Date.parse(status.now);
  return [Math.min(Date.parse(status.history?.from ?? status.now), now - MINUTE), now];
}

/**
 * What the charts show. It follows from the span alone, so a link shows the same charts later.
 * @param {Status} status
 * @param {Span} span
 * @returns {Span}
 */
export function reach(status, [from, to]) {
  const [oldest, now] = remembered(status);
  const length = Math.max(USUAL_REACH, (to - from) * (isLive() ? 1 : CONTEXT));
  const isRecent = isLive() || from >= now - length;
  const end = isRecent ? now : Math.min(now, Math.max(oldest + length, (from + to + length) / 2));
  return [Math.max(oldest, end - length), end];
}

/**
 * The API's parameters for a chart. One that reaches up to now has no end, as the daemon ends its
 * open step for a span that ends within it.
 * @param {Status} status
 * @param {Span} span
 */
export function reachQuery(status, span) {
  const { from, to } = boundsOf(span);
  return { from, to: span[1] < Date.parse(status.now) ? to : null };
}
