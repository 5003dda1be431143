// The first view: who suffers most, the machine's past, and every workload.

/** @import {View} from "./main.js" */
/** @import {Group, Status} from "./shapes.js" */
/** @import {Column} from "./table.js" */
import { get } from "./api.js";
import { changesPanel, fetchChanges } from "./changes.js";
import { CpuPanel } from "./cpus.js";
import { fill, h } from "./dom.js";
import { Episodes } from "./episodes.js";
import { cards, fetchFindings, findingLinks } from "./findings.js";
import { NOTHING, average, duration, percent } from "./format.js";
import {
  AWAKE,
  WAITING,
  culpritName,
  during,
  keyOf,
  panel,
  share,
  stateBar,
  sum,
  workloadName,
} from "./parts.js";
import { amend, chosen } from "./place.js";
import { coveredQuery, spanQuery } from "./span.js";
import { table, tableQuery } from "./table.js";
import { Timeline } from "./timeline.js";
import { WaitList } from "./waits.js";

/** @param {Group} group */
const isIdle = ({ finding, time }) => finding.kind === "idle" || !sum(time, AWAKE);

/** @type {Column<Group>[]} */
const COLUMNS = [
  { title: "Workload", sort: "name", kind: "grow", cell: workloadName },
  {
    title: "Threads",
    sort: "threads",
    kind: "number wide",
    help: "At the end of the span",
    cell: ({ threads }) => sum(threads).toLocaleString("en"),
  },
  {
    title: "CPUs",
    sort: "running",
    kind: "number wide",
    help: "Threads running, on average",
    cell: ({ time, seconds }) => average(time.running / seconds),
  },
  {
    title: "Waiting",
    sort: "waiting",
    kind: "number",
    help: "Threads waiting for a CPU, throttled or blocked, on average",
    cell: ({ time, seconds }) => average(sum(time, WAITING) / seconds),
  },
  {
    title: "Time awake",
    kind: "states",
    help: "Its time by state, without sleep",
    cell: (group) => (isIdle(group) ? group.finding.kind : stateBar(group.time)),
  },
  {
    title: "Throttled",
    sort: "throttled",
    kind: "number wide",
    help: "The share of its time awake",
    cell: ({ time }) => percent(share(time, "throttled")),
  },
  {
    title: "p99 for a CPU",
    sort: "p99",
    kind: "number wide",
    help: "The 99th percentile of its waits in the states woken and preempted",
    cell: ({ runqueue }) => duration(runqueue.p99),
  },
  {
    title: "Longest wait",
    sort: "longest",
    kind: "number wide",
    help: "For a CPU, throttled or blocked; sleeps are among the worst waits",
    cell: ({ longest_wait_seconds }) => duration(longest_wait_seconds),
  },
  {
    title: "Worst culprit",
    sort: "culprit",
    kind: "culprit wide",
    help: "Who held the CPU for most of its run-queue wait, and for how long",
    cell: ({ culprits: [worst] }) =>
      worst
        ? h("div", {}, h("span", {}, duration(worst.seconds)), " ", culpritName(worst))
        : NOTHING,
  },
];

/**
 * @param {Status} status
 * @param {() => void} refresh
 * @returns {View}
 */
export function machineView(status, refresh) {
  const [findings, rows, note] = [h("div", { class: "findings" }), h("div"), h("span")];
  const [more, changes] = [h("div", { class: "more" }), h("div", { id: "changes" })];
  const timeline = new Timeline(status, "whole machine");
  const [cpus, waits, episodes] = [new CpuPanel(status), new WaitList(), new Episodes()];
  const search = h("input", {
    id: "search",
    type: "search",
    placeholder: "Filter  ( / )",
    "aria-label": "Filter workloads and waits",
  });
  search.addEventListener("input", () => {
    amend({ search: search.value || null, offset: null, waits_offset: null });
    refresh();
  });
  const workloads = panel("Workloads", note, search, rows);
  workloads.id = "workloads";
  return {
    title: "Machine",
    elements: [
      h("h1", { class: "unseen", tabindex: "-1" }, "Machine"),
      // The charts come first, so that they hold still while what they select changes below.
      timeline.element,
      changes,
      findings,
      more,
      workloads,
      waits.element,
      cpus.element,
    ],
    async load(status) {
      const [span, words, finding] = [spanQuery(status), chosen("search"), chosen("finding")];
      const [troubled, page] = await Promise.all([
        fetchFindings(span),
        get("groups", { ...span, search: words, finding, ...tableQuery(COLUMNS) }),
      ]);
      const steps = coveredQuery(status, page);
      const [showTimeline, changed] = await Promise.all([
        timeline.load(status, page, null),
        status.history && fetchChanges(steps),
      ]);
      const showFindings = () => {
        fill(findings, ...cards(troubled, episodes.of(span)));
        fill(more, ...findingLinks(troubled, episodes.of(span)));
      };
      const show = () => {
        if (search.value !== (words ?? "")) search.value = words ?? "";
        fill(changes, changesPanel(changed));
        showFindings();
        fill(note, during(page), finding && `, with the finding “${finding}”`);
        const describe = (/** @type {Group} */ it) => ({ key: keyOf(it), isQuiet: isIdle(it) });
        fill(rows, ...table(COLUMNS, page, "workload", describe));
        showTimeline();
      };
      const loadRest = async () => {
        const [showWaits, showCpus] = await Promise.all([
          waits.load({ ...steps, search: words }),
          cpus.load(status, span, page),
          status.history && episodes.load(span, page),
        ]);
        return () => {
          showFindings();
          showWaits(during(page) + (words ? `, of “${words}”` : ""));
          showCpus();
        };
      };
      return { covered: page, show, loadRest };
    },
  };
}
