// The lengths of one state's finished intervals.

/** @import {Intervals, State, Status} from "./shapes.js" */
import { fill, h } from "./dom.js";
import { count, duration } from "./format.js";
import { stateName } from "./parts.js";
import { Buckets, axis, boxed, color } from "./plot.js";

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
