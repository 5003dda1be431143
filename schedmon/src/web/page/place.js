// Where the reader is. All of it is in the URL's fragment: `#VIEW?NAME=VALUE&...`.

export const WINDOWS = ["1m", "5m", "15m"];

export function here() {
  const [view, ...rest] = location.hash.slice(1).split("?");
  return { view, query: new URLSearchParams(rest.join("?")) };
}

/** @param {string} name */
export function chosen(name) {
  return here().query.get(name);
}

/**
 * A link to this view, with other choices. A null removes one.
 * @param {Record<string, string | null>} changes
 */
export function changed(changes) {
  const { view, query } = here();
  return link(view, { ...Object.fromEntries(query), ...changes });
}

export function machineLink() {
  return link("", { window: chosen("window") });
}

/**
 * Labels name the workload, since its id would mean another after a restart.
 * @param {Record<string, string>} labels
 */
export function workloadLink(labels) {
  return link("workload", { ...labels, window: chosen("window") });
}

/** The labels of the workload that is shown. */
export function labels() {
  const choices = ["window", "sort", "order", "offset"];
  return Object.fromEntries([...here().query].filter(([name]) => !choices.includes(name)));
}

/**
 * @param {string} view
 * @param {Record<string, string | null>} choices
 */
function link(view, choices) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(choices)) {
    if (value !== null) query.set(name, value);
  }
  return `#${view}${query.size ? "?" : ""}${String(query).replaceAll("%2F", "/")}`;
}
