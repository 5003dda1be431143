// The table of a workload's live threads.

/** @import {ByState, Page, Task} from "./shapes.js" */
/** @import {Column} from "./table.js" */
import { get } from "./api.js";
import { h } from "./dom.js";
import { NOTHING, atLeast, duration, when } from "./format.js";
import { AWAKE, WAITING, aside, stateAndReason, stateBar, sum } from "./parts.js";
import { table, tableQuery } from "./table.js";

/** @param {Task} task */
function totals({ states }) {
  const entries = Object.entries(states).map(([state, { total }]) => [state, total]);
  return /** @type {ByState} */ (Object.fromEntries(entries));
}

/** @type {Column<Task>[]} */
const COLUMNS = [
  {
    title: "Thread",
    sort: "name",
    kind: "grow",
    cell: ({ name }) => h("span", { class: "name" }, name),
  },
  { title: "TID", sort: "tid", kind: "number wide", cell: ({ tid }) => String(tid) },
  {
    title: "Now",
    kind: "wide",
    cell: (task) =>
      h(
        "span",
        {},
        stateAndReason(task),
        " ",
        h("small", {}, task.open >= 1 && atLeast(task.open, task.lower_bound)),
      ),
  },
  {
    title: "Running",
    sort: "running",
    kind: "number wide",
    cell: ({ states }) => duration(states.running.total),
  },
  {
    title: "Waiting",
    sort: "waiting",
    kind: "number",
    help: "For a CPU, throttled or blocked",
    cell: (task) => duration(sum(totals(task), WAITING)),
  },
  { title: "Time awake", kind: "states", cell: (task) => stateBar(totals(task)) },
  { title: "Longest wait", sort: "longest", kind: "wide", cell: longestWait },
];

/** @param {Task} task */
function longestWait({ states }) {
  const state = WAITING.reduce((a, b) => (states[b].longest > states[a].longest ? b : a));
  const { longest, lower_bound, when: start } = states[state];
  return start
    ? h(
        "span",
        {},
        atLeast(longest, lower_bound),
        " ",
        h("small", { title: start }, `${state} at ${when(start)}`),
      )
    : NOTHING;
}

/** @param {number} group */
export function fetchThreads(group) {
  return get("tasks", { group, ...tableQuery(COLUMNS) });
}

/** @param {Page<Task>} page */
export function threadTable(page) {
  if (!page.total) return [aside("It has no threads now.")];
  return table(COLUMNS, page, "thread", (task) => ({
    key: String(task.tid),
    isQuiet: !sum(totals(task), AWAKE),
  }));
}
