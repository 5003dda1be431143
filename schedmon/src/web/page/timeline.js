// The past of the machine or of one group: time by state, run-queue waits, and all of the history.

/** @import {Bounds, Covered, State, Status, Step, Wait} from "./shapes.js" */
/** @import {Span} from "./span.js" */
/** @import {Scene} from "./time-plot.js" */
import { SlowAnswer, get, unlessMissing } from "./api.js";
import { fill, h } from "./dom.js";
import { average, count, duration, when } from "./format.js";
import { AWAKE, aside, figure, panel, stateName, sum } from "./parts.js";
import { Buckets, axis } from "./plot.js";
import { reach, reachQuery, remembered, spanOf } from "./span.js";
import { POINTS, TimePlot } from "./time-plot.js";

const HEIGHT = 190;
const MARKS = 40;

/** @typedef {{reach: Span, steps: Step[], gaps: Bounds[], waits: Wait[]}} Stretch */

/**
 * @param {Status} status
 * @param {number | null} group
 * @param {Span} span
 * @returns {Promise<Stretch>}
 */
async function fetchStretch(status, group, span) {
  const query = { group, ...reachQuery(status, span) };
  const [past, waits] = await Promise.all([
    unlessMissing(get("history", { ...query, order: "asc", points: POINTS, limit: 1000 })),
    get("waits", { ...query, sort: "duration", limit: MARKS }),
  ]);
  return { reach: span, steps: past?.items ?? [], gaps: past?.gaps ?? [], waits: waits.items };
}

/** Threads in each state, stacked. */
class StatePlot {
  /** @type {Step[]} */
  #steps = [];
  #pointed = -1;
  legend = h("p", { class: "legend" });

  /**
   * @param {string} description
   * @param {number} height
   */
  constructor(description, height) {
    const tallest = () => Math.max(0, ...this.#steps.map((it) => sum(it.time, AWAKE) / it.seconds));
    this.plot = new TimePlot(description, {
      height,
      axis: axis({ values: (_, splits) => splits.map(count) }),
      range: () => [0, 1.05 * tallest() || 1],
      paint: (block) => {
        for (const [index, { time, seconds }] of this.#steps.entries()) {
          let top = 0;
          for (const state of AWAKE) block(index, top, (top += time[state] / seconds), state);
        }
      },
      point: (step) => {
        this.#pointed = step;
        this.#showLegend();
      },
    });
  }

  /**
   * @param {Stretch} stretch
   * @param {Span} selection
   */
  show({ reach, steps, gaps, waits }, selection) {
    this.#steps = steps;
    this.plot.show({ reach, selection, gaps }, steps, waits);
    this.#showLegend();
  }

  /** It has numbers only for a step that is pointed at, as others could be taken for the span's. */
  #showLegend() {
    const step = this.#steps[this.#pointed];
    const entry = (/** @type {State} */ state) =>
      figure(stateName(state), step && average(step.time[state] / step.seconds));
    fill(
      this.legend,
      ...AWAKE.map(entry),
      step ? figure("at", when(step.start)) : h("span", {}, "▼ worst waits"),
    );
  }
}

/** Run-queue waits by their length. */
class HeatPlot {
  /** @type {Step[]} */
  #steps = [];
  #buckets;
  legend = h("p", { class: "legend" });

  /** @param {Status} status */
  constructor(status) {
    this.#buckets = new Buckets(status);
    const highest = () =>
      Math.max(...this.#steps.map(({ runqueue }) => runqueue.buckets?.findLastIndex(Boolean) ?? 0));
    this.plot = new TimePlot("Heat map of run-queue waits over time", {
      height: HEIGHT,
      axis: this.#buckets.axis({}),
      range: () => [-1, Math.max(41, highest() + 1)],
      paint: (block) => this.#paint(block),
      point: (step, value) => this.#showLegend(this.#steps[step], value),
    });
    this.#showLegend(undefined, null);
  }

  /**
   * @param {Scene} scene
   * @param {Step[]} steps
   */
  show(scene, steps) {
    this.#steps = steps;
    this.plot.show(scene, steps);
  }

  /**
   * The shade follows the root of the rate, from a floor at which one wait shows among millions.
   * @param {import("./time-plot.js").Block} block
   */
  #paint(block) {
    const rates = this.#steps.map(({ runqueue, seconds }) =>
      (runqueue.buckets ?? []).map((waits) => waits / seconds),
    );
    const strongest = Math.max(...rates.map((column) => Math.max(...column)));
    for (const [step, column] of rates.entries()) {
      for (const [bucket, rate] of column.entries()) {
        if (rate)
          block(step, bucket - 1, bucket, "heat", 0.12 + 0.88 * Math.sqrt(rate / strongest));
      }
    }
  }

  /**
   * @param {Step | undefined} step
   * @param {number | null} height
   */
  #showLegend(step, height) {
    if (!step) return fill(this.legend, "Drag across any chart to select a span.");
    const { count: waits, p50, p99, buckets } = step.runqueue;
    const rate = (/** @type {number} */ waits) => `${count(waits / step.seconds)}/s`;
    const bucket = Math.max(0, Math.ceil(height ?? 0));
    fill(
      this.legend,
      figure("waits", rate(waits)),
      figure("median", duration(p50)),
      figure("p99", duration(p99)),
      height !== null && figure(this.#buckets.describe(bucket), rate(buckets?.[bucket] ?? 0)),
      figure("at", when(step.start)),
    );
  }
}

export class Timeline {
  element = h("div", { class: "stack" });
  #plots;
  /** @type {SlowAnswer<Stretch>} */
  #overview = new SlowAnswer();

  /**
   * @param {Status} status
   * @param {string} whose
   */
  constructor(status, whose) {
    if (!status.history) {
      this.element.append(aside("There are no charts, as the daemon keeps no history."));
      return;
    }
    const states = new StatePlot("Threads in each state over time", HEIGHT);
    const heat = new HeatPlot(status);
    const all = new StatePlot("Threads in each state, over all of the history", 96);
    const overview = panel("All of the history", `${whose}, in threads`, all.plot.element);
    Object.assign(overview, { id: "overview", hidden: true });
    this.#plots = { states, heat, all, overview };
    this.element.append(
      overview,
      h(
        "div",
        { class: "pair", id: "timeline" },
        panel("Time by state", `${whose}, in threads`, states.plot.element, states.legend),
        panel("Run-queue waits", "woken and preempted, by length", heat.plot.element, heat.legend),
      ),
    );
  }

  /**
   * Fetches, and gives what shows it.
   * @param {Status} status
   * @param {Covered} covered
   * @param {number | null} group
   */
  async load(status, covered, group) {
    if (!this.#plots) return () => {};
    const { states, heat, all, overview } = this.#plots;
    const selection = spanOf(covered);
    const [near, whole] = [reach(status, selection), remembered(status)];
    const [stretch, everything] = await Promise.all([
      fetchStretch(status, group, near),
      near[1] - near[0] < 0.98 * (whole[1] - whole[0]) &&
        this.#overview.get(`${status.started} ${group}`, () => fetchStretch(status, group, whole)),
    ]);
    return () => {
      states.show(stretch, selection);
      heat.show({ reach: near, selection, gaps: stretch.gaps }, stretch.steps);
      overview.hidden = !everything;
      if (everything) all.show({ ...everything, reach: whole }, selection);
    };
  }
}
