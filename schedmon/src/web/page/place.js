// Where the reader is. All of it is in the URL's fragment: `#VIEW?NAME=VALUE&...`.

/** @typedef {Record<string, string | null>} Choices A null removes one. */

/** The labels that a group can have. */
const LABELS = "cgroup namespace pod container unit process thread pool pid tid".split(" ");
/** These choices go along from view to view. */
const TIME = ["window", "from", "to", "baseline_from", "baseline_to"];

/** The machine's view, as the reader left it. @type {Choices} */
let machineChoices = {};

export function here() {
  const [view, ...rest] = location.hash.slice(1).split("?");
  return { view, query: new URLSearchParams(rest.join("?")) };
}

export function isAtWorkload() {
  return here().view === "workload";
}

/** @param {string} name */
export function chosen(name) {
  return here().query.get(name);
}

/**
 * A count or an offset, or else 0.
 * @param {string} name
 */
export function chosenNumber(name) {
  return /^\d{1,9}$/.test(chosen(name) ?? "") ? Number(chosen(name)) : 0;
}

/**
 * A link to this view, with other choices.
 * @param {Choices} changes
 */
export function changed(changes) {
  const { view, query } = here();
  return link(view, { ...Object.fromEntries(query), ...changes });
}

/**
 * Changes the address, with no entry in the back list and no new request.
 * @param {Choices} changes
 */
export function amend(changes) {
  history.replaceState(null, "", changed(changes));
  rememberMachine();
}

export function rememberMachine() {
  if (!isAtWorkload()) machineChoices = Object.fromEntries(here().query);
}

export function machineLink() {
  return link("", { ...machineChoices, ...time() });
}

/**
 * Labels name the workload, since its id would mean another after a restart.
 * @param {Record<string, string>} labels
 * @param {Choices} choices
 */
export function workloadLink(labels, choices = {}) {
  return link("workload", { ...labels, ...time(), ...choices });
}

/** The labels of the workload that is shown. */
export function labels() {
  return Object.fromEntries([...here().query].filter(([name]) => LABELS.includes(name)));
}

function time() {
  return Object.fromEntries(TIME.map((name) => [name, chosen(name)]));
}

/**
 * @param {string} view
 * @param {Choices} choices
 */
function link(view, choices) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(choices)) {
    if (value !== null) query.set(name, value);
  }
  const readable = String(query).replaceAll("%2F", "/").replaceAll("%3A", ":");
  return `#${view}${query.size ? "?" : ""}${readable}`;
}
