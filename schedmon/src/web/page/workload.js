// One workload: its finding, its numbers, its past, its waits and its threads.

/** @import {Query} from "./api.js" */
/** @import {View} from "./main.js" */
/** @import {Covered, Group, Labels, State, Status} from "./shapes.js" */
import { get } from "./api.js";
import { changesPanel, fetchChanges } from "./changes.js";
import { fill, h } from "./dom.js";
import { Episodes, episodeCard } from "./episodes.js";
import { counted, when } from "./format.js";
import { Histogram } from "./histogram.js";
import { AWAKE, aside, badge, during, figure, keyOf, panel, workloadName } from "./parts.js";
import { labels, machineLink } from "./place.js";
import { coveredQuery, reachQuery, remembered, spanQuery } from "./span.js";
import { culprits, lastMinute, quota, timeByState, verdict } from "./summary.js";
import { fetchThreads, threadTable } from "./threads.js";
import { Timeline } from "./timeline.js";
import { WaitList } from "./waits.js";

/**
 * The groups that have these labels. One that has no others is the only match.
 * @param {Labels} wanted
 * @param {Query} query
 */
async function find(wanted, query) {
  const page = await get("groups", { ...wanted, ...query });
  const size = Object.keys(wanted).length;
  const exact = page.items.find(({ labels }) => Object.keys(labels).length === size);
  return exact ? { ...page, total: 1, items: [exact] } : page;
}

/** @param {Awaited<ReturnType<typeof find>>} matches */
function choice({ total, items }) {
  const row = (/** @type {Group} */ group) =>
    h("li", { "data-key": keyOf(group) }, workloadName(group), badge(group));
  const section = panel(
    `${counted(total, "workload")} have these labels`,
    "choose one",
    h("ol", {}, ...items.map(row)),
    total > items.length && aside("These wait the most. The machine's table has them all."),
  );
  section.id = "choice";
  return section;
}

/**
 * @param {Group | undefined} group What the history knows of it at other times.
 * @param {Covered} covered
 */
function absence(group, covered) {
  const notice = (/** @type {import("./dom.js").Child[]} */ ...text) =>
    h("article", { class: "idle", id: "absence" }, h("p", {}, ...text));
  if (!group) {
    return notice(
      "The daemon knows no such workload. It may lie outside the daemon's selectors, or have " +
        "ended before its history begins.",
    );
  }
  const nothing = `Nothing is recorded of it ${during(covered)}.`;
  if (!group.ended) return notice(nothing);
  return notice(`It ended at ${when(group.ended)}. ${nothing} `, lastMinute(group.ended));
}

/**
 * @param {Status} status
 * @returns {View}
 */
export function workloadView(status) {
  const wanted = labels();
  const title = Object.values(wanted).at(-1) ?? "Workload";
  const [heading, back] = [h("h1", { tabindex: "-1" }), h("a", { id: "back" }, "← All workloads")];
  const [opening, numbers, threads] = [
    h("div", { class: "stack" }),
    h("div", { class: "pair" }),
    h("div"),
  ];
  const changes = h("div", { id: "changes" });
  const [timeline, waits] = [new Timeline(status, "this workload"), new WaitList()];
  const episodes = new Episodes();
  const histograms = [...AWAKE, /** @type {State} */ ("sleeping")].map(
    (state) => new Histogram(status, state),
  );
  const details = h(
    "div",
    { class: "stack" },
    waits.element,
    panel(
      "Histograms",
      "lengths of the intervals that ended in the span",
      h("div", { class: "histograms" }, ...histograms.map(({ element }) => element)),
    ),
    panel("Threads", "live, since each was first seen, whatever the span", threads),
  );
  details.hidden = timeline.element.hidden = true;
  const pairs = Object.entries(wanted).map(([name, value]) => figure(name, value));
  return {
    title,
    elements: [
      h("div", { class: "title" }, back, heading, h("p", { class: "legend" }, ...pairs)),
      opening,
      timeline.element,
      changes,
      numbers,
      details,
    ],
    async load(status) {
      const span = spanQuery(status);
      const covered = await find(wanted, { ...span, histograms: "true" });
      const isAbsent = !covered.total && status.history;
      const matches = isAbsent
        ? await find(wanted, reachQuery(status, remembered(status)))
        : covered;
      const known = matches.total === 1 ? matches.items[0] : undefined;
      const group = isAbsent ? undefined : known;
      const steps = coveredQuery(status, covered);
      const [showTimeline, showWaits, tasks, changed] = await Promise.all([
        known && timeline.load(status, covered, known.id),
        group && waits.load({ ...steps, group: group.id }),
        group && fetchThreads(group.id),
        known && status.history && fetchChanges({ ...steps, ...known.labels }),
      ]);
      const own = { ...span, group: known?.id ?? null };
      const showOpening = () => {
        if (group) fill(opening, verdict(group, covered), ...episodes.of(own).map(episodeCard));
        else fill(opening, matches.total > 1 ? choice(matches) : absence(known, covered));
      };
      const show = () => {
        back.href = machineLink();
        [timeline.element.hidden, details.hidden] = [!known, !group];
        fill(heading, known?.name ?? title);
        showOpening();
        fill(changes, changesPanel(changed ?? null));
        fill(
          numbers,
          group && timeByState(group),
          group && h("div", { class: "stack" }, ...culprits(group), quota(group)),
        );
        if (tasks) fill(threads, ...threadTable(tasks));
        for (const histogram of histograms) histogram.show(group?.histograms?.[histogram.state]);
        showTimeline?.();
        showWaits?.(during(covered));
      };
      const loadRest = async () => {
        if (group && status.history) await episodes.load(own, covered);
        return showOpening;
      };
      return { covered, show, loadRest };
    },
  };
}
