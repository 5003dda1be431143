// The plots, drawn by uPlot.

/** @import {Intervals, Page, State, Status, Step} from "./api.js" */
import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { average, clock, count, duration } from "./format.js";
import { AWAKE, aside, figure, panel, stateName } from "./parts.js";

const HEIGHT = 180;
/** A young daemon's plots span this much, in seconds, and then grow. */
const SHORTEST_SPAN = 60;
const DECADES = [1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1, 10];

/** @type {Map<uPlot, ResizeObserver>} */
const plots = new Map();

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  for (const plot of plots.keys()) plot.redraw(false);
});

export function destroyPlots() {
  for (const [plot, observer] of plots) {
    observer.disconnect();
    plot.destroy();
  }
  plots.clear();
}

/** @param {string} name A colour of the style sheet. */
function color(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/**
 * @param {uPlot.Axis} options
 * @returns {uPlot.Axis}
 */
function axis(options) {
  const grid = { stroke: () => color("grid"), width: 1 };
  return {
    stroke: () => color("muted"),
    font: "11px system-ui",
    grid,
    ticks: { show: false },
    gap: 4,
    ...options,
  };
}

/**
 * A plot as wide as its box.
 * @param {string} description
 * @param {Omit<uPlot.Options, "width">} options
 */
function boxed(description, options) {
  const box = h("div", { class: "plot", role: "img", "aria-label": description });
  const cursor = {
    y: false,
    points: { show: false },
    drag: { x: false, y: false },
    ...options.cursor,
  };
  const plot = new uPlot(
    { width: 200, legend: { show: false }, padding: [8, 20, 0, 0], ...options, cursor },
    undefined,
    box,
  );
  const observer = new ResizeObserver(() => {
    if (box.clientWidth) plot.setSize({ width: box.clientWidth, height: options.height });
  });
  observer.observe(box);
  plots.set(plot, observer);
  return { box, plot };
}

/** An axis on which bucket `n` reaches from `n - 1` to `n`. */
class Buckets {
  /** @param {Status} status */
  constructor({ bucket_bounds }) {
    this.bounds = bucket_bounds;
  }

  /** @param {uPlot.Axis} options */
  axis(options) {
    const [first, second] = this.bounds;
    const splits = DECADES.map((seconds) => Math.log(seconds / first) / Math.log(second / first));
    const values = (/** @type {uPlot} */ plot) => {
      const stride = options.side === 2 && plot.width < 480 ? 2 : 1;
      return DECADES.map((seconds, index) => (index % stride ? "" : duration(seconds)));
    };
    return axis({ splits, values, filter: (_, all) => all, ...options });
  }

  /** @param {number} bucket */
  describe(bucket) {
    const [lower, upper] = [this.bounds[bucket - 1], this.bounds[bucket]];
    if (lower && upper) return `${duration(lower)} to ${duration(upper)}`;
    return lower ? `over ${duration(lower)}` : `up to ${duration(upper)}`;
  }
}

/** Time by state and the run-queue heat map, side by side, for the machine or for one group. */
export class Timeline {
  /** @type {Step[]} */
  #steps = [];
  /** Where each step starts, and where the last one ends. @type {number[]} */
  #edges = [];
  #legend = h("p", { class: "legend" });
  #readout = h("p", { class: "legend" });
  #buckets;
  #states;
  #heat;

  /**
   * @param {Status} status
   * @param {string} whose
   */
  constructor(status, whose) {
    this.#buckets = new Buckets(status);
    this.element = h("div", { class: "pair" });
    if (!status.history) {
      this.element.append(aside("There are no charts, as the daemon keeps no history."));
      return;
    }
    const stepped = uPlot.paths.stepped?.({ align: 1 });
    const area = (/** @type {State} */ state) => ({
      fill: () => color(state),
      width: 0,
      paths: stepped,
      points: { show: false },
    });
    this.#states = this.#overTime("Threads in each state over time", {
      series: [{}, ...AWAKE.toReversed().map(area)],
      range: (_, __, most) => [0, 1.05 * most || 1],
      axis: axis({ size: 52, values: (_, splits) => splits.map(count) }),
      hooks: { setCursor: [() => this.#showLegend()] },
    });
    this.#heat = this.#overTime("Heat map of run-queue waits over time", {
      series: [{}, { paths: () => null, points: { show: false } }],
      range: () => [-1, Math.max(41, this.#highestBucket() + 1)],
      axis: this.#buckets.axis({ size: 52 }),
      hooks: { draw: [(plot) => this.#drawHeat(plot)], setCursor: [() => this.#showReadout()] },
    });
    this.element.append(
      panel("Time by state", `${whose}, in threads`, this.#states.box, this.#legend),
      panel("Run-queue waits", "how many, by length", this.#heat.box, this.#readout),
    );
  }

  /**
   * @param {string} description
   * @param {{series: uPlot.Series[], range: uPlot.Range.Function, axis: uPlot.Axis, hooks: uPlot.Hooks.Arrays}} options
   */
  #overTime(description, { series, range, axis: vertical, hooks }) {
    /** @type {uPlot.Axis.DynamicValues} */
    const values = (_, splits, __, ___, gap) =>
      splits.map((time) => clock(time * 1000).slice(0, gap < 60 ? 8 : 5));
    /** @type {uPlot.Range.Function} */
    const span = (_, first, last) => [Math.min(first, last - SHORTEST_SPAN), last];
    return boxed(description, {
      height: HEIGHT,
      series,
      scales: { x: { range: span }, y: { range } },
      axes: [axis({ size: 24, space: 75, values }), vertical],
      hooks,
    });
  }

  /** @param {number | null} group */
  async fetch(group) {
    return this.#states ? get("history", { group, order: "asc", limit: 1000 }) : null;
  }

  /** @param {Page<Step> | null} page */
  show(page) {
    const last = page?.items.at(-1);
    if (!page || !last) return;
    this.#steps = page.items;
    this.#edges = [...page.items.map((step) => step.start), page.at].map(
      (at) => Date.parse(at) / 1000,
    );
    // Each area is drawn over the taller ones.
    const tops = AWAKE.map((_, top) =>
      [...page.items, last].map((step) =>
        AWAKE.slice(0, top + 1).reduce((sum, state) => sum + step.time[state] / step.seconds, 0),
      ),
    );
    this.#states?.plot.setData([this.#edges, ...tops.toReversed()]);
    this.#heat?.plot.setData([this.#edges, tops[0]]);
    this.#showLegend();
    this.#showReadout();
  }

  /** @param {uPlot | undefined} plot */
  #pointedAt(plot) {
    const left = plot?.cursor.left ?? -1;
    if (!plot || left < 0) return undefined;
    return this.#steps[this.#edges.findLastIndex((edge) => edge <= plot.posToVal(left, "x"))];
  }

  #showLegend() {
    const pointed = this.#pointedAt(this.#states?.plot);
    const step = pointed ?? this.#steps.at(-1);
    if (!step) return;
    const entry = (/** @type {State} */ state) =>
      figure(stateName(state), average(step.time[state] / step.seconds));
    const asleep = Math.round((step.time.sleeping + step.time.other) / step.seconds);
    fill(
      this.#legend,
      ...AWAKE.map(entry),
      figure("asleep", asleep.toLocaleString("en")),
      pointed && figure("at", clock(step.start)),
    );
  }

  #showReadout() {
    const plot = this.#heat?.plot;
    const pointed = this.#pointedAt(plot);
    const step = pointed ?? this.#steps.at(-1);
    if (!plot || !step) return;
    const { count: waits, p50, p99, buckets } = step.runqueue;

    const bucket = Math.max(0, Math.ceil(plot.posToVal(plot.cursor.top ?? 0, "y")));
    fill(
      this.#readout,

      figure("waits", `${count(waits / step.seconds)}/s`),
      figure("median", duration(p50)),
      figure("p99", duration(p99)),
      pointed &&
        figure(
          this.#buckets.describe(bucket),
          `${count((buckets?.[bucket] ?? 0) / step.seconds)}/s`,
        ),
      pointed && figure("at", clock(step.start)),
    );
  }

  #highestBucket() {
    return Math.max(
      ...this.#steps.map(({ runqueue }) => runqueue.buckets?.findLastIndex(Boolean) ?? 0),
    );
  }

  /**
   * The shade follows the root of the rate, from a floor at which one wait shows among millions.
   * @param {uPlot} plot
   */
  #drawHeat(plot) {
    const rates = this.#steps.map(({ runqueue, seconds }) =>
      (runqueue.buckets ?? []).map((waits) => waits / seconds),
    );
    const strongest = Math.max(...rates.map((column) => Math.max(...column)));
    const at = (/** @type {number} */ value, /** @type {string} */ scale) =>
      Math.round(plot.valToPos(value, scale, true));
    plot.ctx.save();
    plot.ctx.fillStyle = color("heat");
    for (const [step, column] of rates.entries()) {
      const [left, right] = [at(this.#edges[step], "x"), at(this.#edges[step + 1], "x")];
      for (const [bucket, rate] of column.entries()) {
        if (!rate) continue;
        const [top, bottom] = [at(bucket, "y"), at(bucket - 1, "y")];
        plot.ctx.globalAlpha = 0.12 + 0.88 * Math.sqrt(rate / strongest);
        plot.ctx.fillRect(left, top, right - left, bottom - top);
      }
    }
    plot.ctx.restore();
  }
}

/** The lengths of one state's finished intervals. */
export class Histogram {
  #caption = h("figcaption");
  #plot;

  /**
   * @param {Status} status
   * @param {State} state
   */
  constructor(status, state) {
    const { box, plot } = boxed(`Histogram of ${state} intervals`, {
      height: 110,
      cursor: { show: false },
      series: [
        {},
        {
          fill: () => color(state),
          width: 0,
          paths: uPlot.paths.bars?.({ size: [0.9], align: -1 }),
          points: { show: false },
        },
      ],
      scales: {
        x: { time: false, range: [-1, status.bucket_bounds.length] },
        y: { range: (_, __, most) => [0, most || 1] },
      },
      axes: [
        new Buckets(status).axis({ side: 2, size: 24 }),
        axis({
          size: 40,
          values: (_, splits) => splits.map((split) => (split % 1 ? "" : count(split))),
        }),
      ],
    });
    this.#plot = plot;
    this.state = state;
    this.element = h("figure", { hidden: "" }, this.#caption, box);
  }

  /** @param {Intervals | null | undefined} intervals */
  show(intervals) {
    this.element.hidden = !intervals?.count;
    if (!intervals?.count) return;
    const { count: finished, p50, p99, buckets = [] } = intervals;
    const figures = `${count(finished)}×, median ${duration(p50)}, p99 ${duration(p99)}`;
    fill(this.#caption, stateName(this.state), " ", h("small", {}, figures));
    this.#plot.setData([[...buckets.keys()], buckets]);
  }
}
