// The first view: who suffers most, the machine's past, and every workload.

/** @import {Group, Status} from "./api.js" */
/** @import {View} from "./main.js" */
/** @import {Column} from "./parts.js" */
import { get } from "./api.js";
import { Timeline } from "./charts.js";
import { fill, h } from "./dom.js";
import { NOTHING, average, duration, percent } from "./format.js";
import {
  ROWS,
  WAITING,
  badge,
  covered,
  culpritName,
  panel,
  share,
  stateBar,
  sum,
  table,
  tableQuery,
  workloadName,
} from "./parts.js";
import { changed, chosen } from "./place.js";

const CARDS = 3;
/** A workload gets a card when its threads wait for this many seconds a second. */
const WORTH_A_CARD = 0.01;

/** @param {Group} group */
const waiting = ({ time, seconds }) => sum(time, WAITING) / seconds;
/** @param {Group} group */
const isIdle = ({ finding }) => finding.kind === "idle";

/** @type {Column<Group>[]} */
const COLUMNS = [
  { title: "Workload", sort: "name", kind: "grow", cell: (group) => workloadName(group, "row") },
  {
    title: "Threads",
    sort: "threads",
    kind: "number wider",
    cell: ({ threads }) => sum(threads).toLocaleString("en"),
  },
  {
    title: "CPUs",
    sort: "running",
    kind: "number wider",
    help: "Threads running, on average",
    cell: ({ time, seconds }) => average(time.running / seconds),
  },
  {
    title: "Waiting",
    sort: "waiting",
    kind: "number",
    help: "Threads waiting for a CPU, throttled or blocked, on average",
    cell: (group) => average(waiting(group)),
  },
  {
    title: "Time awake",
    kind: "states",
    help: "Its time by state, without sleep",
    cell: (group) => (isIdle(group) ? "idle" : stateBar(group.time)),
  },
  {
    title: "p99 wait",
    sort: "p99",
    kind: "number wide",
    help: "The 99th percentile of its run-queue waits",
    cell: ({ runqueue }) => duration(runqueue.p99),
  },
  {
    title: "Throttled",
    sort: "throttled",
    kind: "number wide",
    help: "The share of its time awake",
    cell: ({ time }) => percent(share(time, "throttled")),
  },
  {
    title: "Worst culprit",
    sort: "culprit",
    kind: "culprit wide",
    help: "Who held the CPU for most of its run-queue wait",
    cell: worstCulprit,
  },
];

/** @param {Group} group */
function worstCulprit(group) {
  const [worst] = group.culprits;
  return worst && !isIdle(group) ? culpritName(worst, `culprit ${group.id}`) : NOTHING;
}

/** @param {Group[]} groups */
function cards(groups) {
  const suffering = groups.filter(
    (group) => group.finding.kind !== "fine" && waiting(group) >= WORTH_A_CARD,
  );
  if (!suffering.length) {
    const when = groups.length ? ` ${covered(groups[0])}` : "";
    return [h("article", { class: "fine" }, h("p", {}, `No workload has waited much${when}.`))];
  }
  // The worst of each kind comes first, so that a crowd with one trouble does not hide another.
  const rank = (/** @type {Group} */ group) =>
    suffering.filter(({ finding }) => finding.kind === group.finding.kind).indexOf(group);
  const shown = suffering.toSorted((a, b) => rank(a) - rank(b)).slice(0, CARDS);
  return shown.map((group) =>
    h(
      "article",
      { class: group.finding.kind },
      h("h2", {}, workloadName(group, "card"), badge(group)),
      h("p", {}, group.finding.text),
    ),
  );
}

/**
 * @param {Status} status
 * @param {() => void} refresh
 * @returns {View}
 */
export function machineView(status, refresh) {
  const [findings, rows, note] = [h("div", { class: "findings" }), h("div"), h("span")];
  const timeline = new Timeline(status, "whole machine");
  const search = h("input", {
    id: "search",
    type: "search",
    placeholder: "Filter  ( / )",
    "aria-label": "Filter workloads",
  });
  search.addEventListener("input", () => {
    history.replaceState(null, "", changed({ search: search.value || null, offset: null }));
    refresh();
  });
  const workloads = panel("Workloads", note, search, rows);
  workloads.id = "workloads";
  return {
    title: "Machine",
    elements: [
      h("h1", { class: "unseen", tabindex: "-1" }, "Machine"),
      findings,
      timeline.element,
      workloads,
    ],
    async load(window) {
      const [worst, page, steps] = await Promise.all([
        get("groups", { window, limit: ROWS }),
        get("groups", { window, search: chosen("search"), ...tableQuery() }),
        timeline.fetch(null),
      ]);
      return () => {
        if (search.value !== (chosen("search") ?? "")) search.value = chosen("search") ?? "";
        fill(findings, ...cards(worst.items));
        fill(
          note,
          worst.items.length > 0 &&
            covered(worst.items.reduce((a, b) => (b.seconds > a.seconds ? b : a))),
        );
        fill(rows, ...table(COLUMNS, page, "workload", isIdle));
        timeline.show(steps);
      };
    },
  };
}
