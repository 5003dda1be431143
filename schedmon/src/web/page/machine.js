// The first view: who suffers most, the machine's past, and every workload.

/** @import {Group, Page, Status, Troubled} from "./api.js" */
/** @import {View} from "./main.js" */
/** @import {Column} from "./parts.js" */
import { get } from "./api.js";
import { Timeline } from "./charts.js";
import { fill, h } from "./dom.js";
import { NOTHING, average, counted, duration, percent } from "./format.js";
import {
  WAITING,
  badge,
  covered,
  culpritName,
  panel,
  remedy,
  share,
  stateBar,
  sum,
  table,
  tableQuery,
  workloadName,
} from "./parts.js";
import { changed, chosen } from "./place.js";

/** So many findings show at first, and each "more" adds so many. */
const CARDS = { first: 3, more: 24 };
/** The API's largest page. */
const MOST_CARDS = 1000;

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

function cardsWanted() {
  const wanted = Math.trunc(Number(chosen("findings")));
  return wanted > 0 ? Math.min(wanted, MOST_CARDS) : CARDS.first;
}

/**
 * The daemon has chosen and ranked them.
 * @param {Page<Troubled> & {seconds: number}} page
 */
function cards(page) {
  if (!page.total) {
    const text = `No workload has waited much ${covered(page)}.`;
    return [h("article", { class: "fine" }, h("p", {}, text))];
  }
  return page.items.map((group) =>
    h(
      "article",
      { class: group.finding.kind },
      h("h2", {}, workloadName(group, "card"), badge(group)),
      h("p", {}, group.finding.text),
      remedy(group),
    ),
  );
}

/** @param {Page<Troubled>} page */
function moreLinks({ total, items }) {
  const link = (/** @type {string} */ text, /** @type {string | null} */ findings) =>
    h("a", { href: changed({ findings }), "data-key": findings ? "more" : "fewer" }, text);
  const rest = counted(total - items.length, "more finding");
  return [
    total > items.length && link(rest, String(items.length + CARDS.more)),
    items.length > CARDS.first && link("Only the worst", null),
  ];
}

/**
 * @param {Status} status
 * @param {() => void} refresh
 * @returns {View}
 */
export function machineView(status, refresh) {
  const [findings, rows, note] = [h("div", { class: "findings" }), h("div"), h("span")];
  const more = h("p", { class: "more" });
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
      more,
      timeline.element,
      workloads,
    ],
    async load(window) {
      const [troubled, page, steps] = await Promise.all([
        get("findings", { window, limit: cardsWanted() }),
        get("groups", { window, search: chosen("search"), ...tableQuery() }),
        timeline.fetch(null),
      ]);
      return () => {
        if (search.value !== (chosen("search") ?? "")) search.value = chosen("search") ?? "";
        const [oldest] = page.items.toSorted((a, b) => b.seconds - a.seconds);
        fill(findings, ...cards(troubled));
        fill(more, ...moreLinks(troubled));
        fill(note, oldest && covered(oldest));
        fill(rows, ...table(COLUMNS, page, "workload", isIdle));
        timeline.show(steps);
      };
    },
  };
}
