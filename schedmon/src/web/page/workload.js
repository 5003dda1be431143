// One workload: the finding, its past, its culprits, histograms, threads and slow waits.

/** @import {ByState, Frame, Group, State, Status, Task, Wait} from "./api.js" */
/** @import {View} from "./main.js" */
/** @import {Column} from "./parts.js" */
import { get } from "./api.js";
import { Histogram, Timeline } from "./charts.js";
import { fill, h } from "./dom.js";
import { NOTHING, average, clock, count, counted, duration, percent } from "./format.js";
import {
  AWAKE,
  CAUSES,
  REASONS,
  WAITING,
  aside,
  badge,
  covered,
  culpritName,
  figure,
  panel,
  remedy,
  share,
  stateAndReason,
  stateBar,
  stateName,
  sum,
  table,
  tableQuery,
} from "./parts.js";
import { labels, machineLink } from "./place.js";

const WAITS = 15;
const CULPRITS = 5;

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
  { title: "TID", sort: "tid", kind: "number", cell: ({ tid }) => String(tid) },
  {
    title: "Now",
    kind: "wide",
    cell: (task) =>
      h(
        "span",
        {},
        stateAndReason(task),
        " ",
        h("small", {}, task.open >= 1 && duration(task.open)),
      ),
  },
  {
    title: "Running",
    sort: "running",
    kind: "number wider",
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
  const { longest, when } = states[state];
  return when
    ? h(
        "span",
        {},
        duration(longest),
        " ",
        h("small", { title: when }, `${state} at ${clock(when)}`),
      )
    : NOTHING;
}

/** @param {Group} group */
function limit({ quota, labels }) {
  if (!quota) return false;
  const { cgroup, limit_cpus, period_seconds, enough_cpus, at_least } = quota;
  return h(
    "p",
    { class: "facts", id: "quota" },
    figure("CPU limit", count(limit_cpus)),
    enough_cpus !== null &&
      figure(at_least ? "Needs at least" : "Would be enough", count(enough_cpus)),
    figure("Period", duration(period_seconds)),
    cgroup !== labels.cgroup && h("small", {}, `Shared by all tasks in ${cgroup}`),
  );
}

/** @param {Group} group */
function verdict(group) {
  const { finding, time, seconds, threads, runqueue } = group;
  const entry = (/** @type {State} */ state) =>
    figure(stateName(state), percent(share(time, state)));
  const states = finding.kind === "idle" ? [] : AWAKE.filter((state) => time[state]);
  return h(
    "article",
    { class: finding.kind },
    h(
      "p",
      {},
      badge(group),
      " ",
      h("small", {}, `${counted(sum(threads), "thread")}, ${covered(group)}`),
    ),
    h("p", { id: "finding" }, finding.text),
    remedy(group),
    states.length > 0 && stateBar(time),
    h("p", { class: "legend" }, ...states.map(entry)),
    h(
      "p",
      { class: "facts" },
      figure("CPUs used", average(time.running / seconds)),
      ...Object.entries(group.running_lost)
        .filter(([, lost]) => finding.kind !== "idle" && lost > 0.01 * time.running)
        .map(([to, lost]) => figure(`Of that, ${to}`, percent(lost / time.running))),
      figure("Threads waiting", average(sum(time, WAITING) / seconds)),
      figure("Median wait", duration(runqueue.p50)),
      figure("p99 wait", duration(runqueue.p99)),
    ),
    limit(group),
  );
}

/** @param {Group} group */
function culprits(group) {
  if (!group.culprits.length) return aside("It has not waited for a CPU.");
  const rows = group.culprits
    .slice(0, CULPRITS)
    .filter(({ share }) => share >= 0.005)
    .map((culprit) =>
      h(
        "tr",
        {},
        h("td", { class: "grow" }, culpritName(culprit, "culprit")),
        h("td", { class: "number" }, duration(culprit.seconds)),
        h("td", { class: "number" }, percent(culprit.share)),
      ),
    );
  return h("table", { class: "plain" }, h("tbody", {}, ...rows));
}

/**
 * Waits in D come first, as a few idle threads would bury them.
 * @param {Group} group
 */
function reasons({ reasons, time }) {
  const rows = /** @type {State[]} */ (["iowait", "blocked", "sleeping"]).flatMap((state) =>
    Object.entries(reasons[state] ?? {})
      .filter(([, seconds]) => seconds > 0.005 * time[state])
      .sort(([, one], [, other]) => other - one)
      .map(([reason, seconds]) =>
        h(
          "tr",
          {},
          h(
            "td",
            { class: "grow" },
            stateAndReason({ state, reason }),
            " ",
            h("small", {}, REASONS[reason]),
          ),
          h("td", { class: "number" }, duration(seconds)),
          h("td", { class: "number" }, percent(seconds / time[state])),
        ),
      ),
  );
  if (!rows.length) return aside("It has not slept.");
  return h("table", { class: "plain", id: "reasons" }, h("tbody", {}, ...rows));
}

/**
 * @param {string} title
 * @param {Frame[] | undefined} frames
 */
function stack(title, frames) {
  const line = (/** @type {Frame} */ frame) =>
    h(
      "li",
      {},
      frame.function ?? "[unknown]",
      h(
        "small",
        {},
        frame.function && `+0x${frame.offset.toString(16)}`,
        frame.module !== "[kernel]" && ` ${frame.module ?? ""}`,
      ),
    );
  return frames && h("div", {}, h("h3", {}, title), h("ol", {}, ...frames.map(line)));
}

/** @param {Wait} wait */
function cause({ waker, culprits = [] }) {
  if (culprits.length) {
    const names = culprits
      .slice(0, 2)
      .map(
        ({ process, pod, cgroup, cause, seconds }) =>
          `${process ?? pod ?? cgroup ?? CAUSES[cause]} (${duration(seconds)})`,
      );
    return `behind ${names.join(", ")}`;
  }
  return waker && `woken by ${waker.handler ?? `${waker.name} ${waker.tid}`}`;
}

/** @param {Wait} wait */
function slowWait(wait) {
  const { start, tid, name, state, open, lower_bound, duration_seconds, kernel_stack, waker } =
    wait;
  const notes = [
    wait.reason && `reason: ${wait.reason}`,
    open ? "not yet over when seen" : cause(wait),
  ];
  const stacks = [stack("Where it waited", kernel_stack), stack("Its waker", waker?.kernel_stack)];
  return h(
    "details",
    {},
    h(
      "summary",
      { "data-key": `${tid} ${start} ${state} ${duration_seconds}` },
      h("time", { title: start }, clock(start)),
      " ",
      h("b", {}, (open || lower_bound) && "≥\u00a0", duration(duration_seconds)),
      " ",
      stateName(state),
      " ",
      h("span", {}, name, " ", h("small", {}, String(tid))),
      " ",
      h("small", {}, notes.filter(Boolean).join(", ")),
    ),
    h(
      "div",
      { class: "stacks" },
      ...stacks,
      !stacks.some(Boolean) && aside("It has no kernel stack."),
    ),
  );
}

/**
 * @param {Status} status
 * @returns {View}
 */
export function workloadView(status) {
  const wanted = labels();
  const [heading, back, summary] = [
    h("h1", { tabindex: "-1" }),
    h("a", {}, "← All workloads"),
    h("div"),
  ];
  const [blame, threads, waits, details] = [
    h("div"),
    h("div"),
    h("div"),
    h("div", { class: "details" }),
  ];
  const asleep = h("div");
  const timeline = new Timeline(status, "this workload");
  const histograms = [...AWAKE, /** @type {State} */ ("sleeping")].map(
    (state) => new Histogram(status, state),
  );
  const gone = h(
    "p",
    { class: "aside", hidden: "" },
    "The daemon knows no such workload. It may lie outside the daemon's selectors, or have had no tasks for a while.",
  );
  details.hidden = true;
  details.append(
    h(
      "div",
      { class: "pair" },
      summary,
      panel("Who held the CPU", "while it waited in a run queue", blame),
    ),
    timeline.element,
    panel("What it slept on", "each reason's share of its state", asleep),
    panel(
      "Histograms",
      "lengths of finished intervals",
      h("div", { class: "histograms" }, ...histograms.map(({ element }) => element)),
    ),
    panel("Threads", "since each was first seen", threads),
    panel("Slow waits", "the most recent", waits),
  );
  const pairs = Object.entries(wanted).map(([name, value]) => figure(name, value));
  return {
    title: Object.values(wanted).at(-1) ?? "Workload",
    elements: [
      h("div", { class: "title" }, back, heading, h("p", { class: "legend" }, ...pairs)),
      gone,
      details,
    ],
    async load(window) {
      const { items } = await get("groups", { ...wanted, window, histograms: "true" });
      // A filter also finds groups that have further labels.
      const group =
        items.find(({ labels }) => Object.keys(labels).length === pairs.length) ?? items[0];
      const more =
        group &&
        (await Promise.all([
          get("tasks", { group: group.id, ...tableQuery() }),
          get("waits", { group: group.id, limit: WAITS }),
          timeline.fetch(group.id),
        ]));
      return () => {
        back.href = machineLink();
        [gone.hidden, details.hidden] = [Boolean(group), !group];
        if (!more) return;
        const [tasks, slow, steps] = more;
        fill(heading, group.name);
        fill(summary, verdict(group));
        fill(blame, culprits(group));
        fill(asleep, reasons(group));
        fill(threads, ...table(COLUMNS, tasks, "thread", (task) => !sum(totals(task), AWAKE)));
        fill(
          waits,
          ...slow.items.map(slowWait),
          !slow.total && aside("None of its recent waits passed the daemon's thresholds."),
        );
        for (const histogram of histograms) histogram.show(group.histograms?.[histogram.state]);
        timeline.show(steps);
      };
    },
  };
}
