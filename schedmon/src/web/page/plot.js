// What all plots share. uPlot draws them.

/** @import {Status} from "./shapes.js" */
import { h } from "./dom.js";
import { duration } from "./format.js";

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
export function color(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/**
 * @param {uPlot.Axis} options
 * @returns {uPlot.Axis}
 */
export function axis(options) {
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
export function boxed(description, options) {
  const box = h("div", { class: "plot", role: "img", "aria-label": description });
  const plot = new uPlot(
    {
      width: 200,
      legend: { show: false },
      cursor: { show: false },
      padding: [8, 20, 0, 0],
      ...options,
    },
    undefined,
    box,
  );
  const observer = new ResizeObserver(() => {
    if (box.clientWidth) plot.setSize({ width: box.clientWidth, height: plot.height });
  });
  observer.observe(box);
  plots.set(plot, observer);
  return { box, plot };
}

/** An axis on which bucket `n` reaches from `n - 1` to `n`. */
export class Buckets {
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
    /** @param {uPlot} plot */
    const within = (plot) =>
      splits.filter((at) => options.side === 2 || at <= (plot.scales.y.max ?? 0));
    return axis({ splits: within, values, filter: (_, all) => all, ...options });
  }

  /** @param {number} bucket */
  describe(bucket) {
    const [lower, upper] = [this.bounds[bucket - 1], this.bounds[bucket]];
    if (lower && upper) return `${duration(lower)} to ${duration(upper)}`;
    return lower ? `over ${duration(lower)}` : `up to ${duration(upper)}`;
  }
}
