// Numbers and times as people read them.

const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const COMPACT = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "compact" });
const DAY = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });
const ZONE = new Intl.DateTimeFormat("en", { timeZoneName: "short" });

/** @type {[from: number, seconds: number, name: string][]} */
const UNITS = [
  [48 * 3600, 24 * 3600, "d"],
  [7200, 3600, "h"],
  [120, 60, "min"],
  [0.9995, 1, "s"],
  [0.9995e-3, 1e-3, "ms"],
];

export const NOTHING = "–";

/** @param {number | null} seconds */
export function duration(seconds) {
  if (!seconds) return NOTHING;
  const [, unit, name] = UNITS.find(([from]) => seconds >= from) ?? [0, 1e-6, "µs"];
  return `${THREE_DIGITS.format(seconds / unit)}\u00a0${name}`;
}

/**
 * @param {number} seconds
 * @param {boolean} isLowerBound
 */
export function atLeast(seconds, isLowerBound) {
  return (isLowerBound ? "≥\u00a0" : "") + duration(seconds);
}

/** @param {number} share */
export function percent(share) {
  if (!share) return NOTHING;
  return `${share < 0.005 ? "<1" : Math.round(share * 100)}\u00a0%`;
}

/**
 * An average number of threads.
 * @param {number} value
 */
export function average(value) {
  if (!value) return NOTHING;
  return value < 0.005 ? "<0.01" : value.toFixed(value < 100 ? 2 : 0);
}

/** @param {number} value */
export function count(value) {
  return COMPACT.format(value);
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function counted(value, noun) {
  return `${value.toLocaleString("en")} ${noun}${value === 1 ? "" : "s"}`;
}

/**
 * The local time of day.
 * @param {string | number} moment RFC 3339, or milliseconds since 1970.
 */
export function clock(moment) {
  return new Date(moment).toTimeString().slice(0, 8);
}

/**
 * The local date, such as "Mar 7", with its year unless that is this one.
 * @param {string | number} moment
 */
export function day(moment) {
  const year = new Date(moment).getFullYear();
  return DAY.format(new Date(moment)) + (year === new Date().getFullYear() ? "" : ` ${year}`);
}

/**
 * The local time, with its date unless that is today's.
 * @param {string | number} moment
 */
export function when(moment) {
  return day(moment) === day(Date.now()) ? clock(moment) : `${day(moment)} ${clock(moment)}`;
}

/** @param {[number, number]} span */
export function period([from, to], between = "–") {
  return `${when(from)} ${between} ${day(from) === day(to) ? clock(to) : `${day(to)} ${clock(to)}`}`;
}

/** The browser's time zone, in which all times are shown. */
export function zone() {
  return ZONE.formatToParts().find(({ type }) => type === "timeZoneName")?.value ?? "local time";
}

/**
 * The value of an input of the type `datetime-local`.
 * @param {number} moment
 */
export function localInput(moment) {
  const offset = new Date(moment).getTimezoneOffset() * 60_000;
  return new Date(moment - offset).toISOString().slice(0, 19);
}
