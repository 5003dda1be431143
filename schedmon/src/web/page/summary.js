// One workload's numbers: its finding, its time by state and reason, its culprits and its quota.

/** @import {Child} from "./dom.js" */
/** @import {Covered, Culprit, Group, State} from "./shapes.js" */
import { h } from "./dom.js";
import { average, count, counted, duration, percent, when } from "./format.js";
import {
  AWAKE,
  REASONS,
  WAITING,
  aside,
  badge,
  culpritName,
  during,
  figure,
  figures,
  panel,
  remedy,
  share,
  stateBar,
  stateName,
  sum,
} from "./parts.js";
import { isLive, selectionLink } from "./span.js";

const CULPRITS = 5;
/** A smaller share would read as "<1 %". */
const WORTH_A_ROW = 0.005;

/** @param {string} ended */
export function lastMinute(ended) {
  const href = selectionLink([Date.parse(ended) - 60_000, Date.parse(ended)]);
  return h("a", { href }, "Show its last minute");
}

/**
 * @param {Group} group
 * @param {Covered} covered
 */
export function verdict(group, covered) {
  const { finding, time, seconds, threads, runqueue, ended } = group;
  const life = ended
    ? h(
        "span",
        {},
        h("span", { class: "badge ended" }, `ended ${when(ended)}`),
        h("small", {}, " Its numbers"),
      )
    : h("small", {}, counted(sum(threads), "thread"), ",");
  return h(
    "article",
    { class: finding.kind },
    h(
      "p",
      {},
      finding.kind !== "ended" && badge(group),
      " ",
      life,
      " ",
      h("small", {}, during(covered)),
    ),
    h("p", { id: "finding" }, finding.text),
    remedy(group),
    ended && isLive() && h("p", {}, lastMinute(ended)),
    h(
      "p",
      { class: "facts" },
      figure("CPUs used", average(time.running / seconds)),
      ...Object.entries(group.running_lost)
        .filter(([, lost]) => finding.kind !== "idle" && lost > 0.01 * time.running)
        .map(([to, lost]) => figure(`Of that, ${to}`, percent(lost / time.running))),
      figure("Threads waiting", average(sum(time, WAITING) / seconds)),
      figure("Median wait for a CPU", duration(runqueue.p50)),
      figure("p99 wait for a CPU", duration(runqueue.p99)),
      figure("Longest wait, apart from sleep", duration(group.longest_wait_seconds)),
    ),
  );
}

/** @param {Group} group */
export function timeByState({ time, reasons }) {
  /** @param {State} state @returns {Child[][]} */
  const rows = (state) => [
    [
      stateName(state),
      duration(time[state]),
      AWAKE.includes(state) && `${percent(share(time, state))} of awake`,
    ],
    ...Object.entries(reasons[state] ?? {})
      .filter(([, seconds]) => seconds > WORTH_A_ROW * time[state])
      .sort(([, one], [, other]) => other - one)
      .map(([reason, seconds]) => [
        h(
          "span",
          { class: "name reason" },
          reason,
          " ",
          h("small", {}, REASONS[reason] !== `a ${reason}` && REASONS[reason]),
        ),
        duration(seconds),
        `${percent(seconds / time[state])} of ${state}`,
      ]),
  ];
  const states = /** @type {State[]} */ ([...AWAKE, "sleeping", "other"]);
  const section = panel(
    "Where its time went",
    "all threads together",
    stateBar(time),
    figures(states.filter((state) => time[state]).flatMap(rows)),
  );
  section.id = "reasons";
  return section;
}

/** @param {Culprit[]} culprits */
function culpritTable(culprits) {
  const worst = culprits.slice(0, CULPRITS).filter(({ share }) => share >= WORTH_A_ROW);
  return figures(worst.map((it) => [culpritName(it), duration(it.seconds), percent(it.share)]));
}

/** @param {Group} group */
export function culprits({ culprits, cpu, disks, disk_culprits }) {
  const devices = disks.map(({ device }) => device).join(", ");
  return [
    panel(
      "Who held the CPU",
      "while it waited in a run queue",
      culprits.length ? culpritTable(culprits) : aside("It finished no wait for a CPU."),
      h(
        "p",
        { class: "legend" },
        cpu.allowed_cpus && figure("May use CPUs", cpu.allowed_cpus),
        cpu.weight && figure(cpu.weight.setting, cpu.weight.value?.toString()),
        !!cpu.idle_cpu_share && figure("Waited beside an idle CPU", percent(cpu.idle_cpu_share)),
      ),
    ),
    disk_culprits.length > 0 &&
      panel("Who held the disk", `while it waited for ${devices}`, culpritTable(disk_culprits)),
  ];
}

/** @param {Group} group */
export function quota({ quota, labels, time, seconds }) {
  if (!quota) return null;
  const { cgroup, limit_cpus, period_seconds, enough_cpus, at_least } = quota;
  /** @type {[name: string, cpus: number | null, color: string][]} */
  const amounts = [
    ["It used", time.running / seconds, "running"],
    ["CPU limit", limit_cpus, "throttled"],
    [at_least ? "Needs at least" : "Would be enough", enough_cpus, "sleeping"],
  ];
  const most = Math.max(...amounts.map(([, cpus]) => cpus ?? 0));
  const rows = amounts.flatMap(([name, cpus, color]) => {
    if (cpus === null) return [];
    const bar = h("i", { class: color, style: `width: ${(100 * cpus) / most}%` });
    return [h("span", {}, name), h("span", { class: "bar" }, bar), h("b", {}, count(cpus))];
  });
  const section = panel(
    "Quota and demand",
    `in CPUs, with a period of ${duration(period_seconds)}`,
    h("div", { class: "amounts" }, ...rows),
    cgroup !== labels.cgroup &&
      aside(`The limit and the need are those of all tasks in ${cgroup}.`),
  );
  section.id = "quota";
  return section;
}
