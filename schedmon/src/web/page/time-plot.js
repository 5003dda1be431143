// A plot over time. It shows the selection, the baseline, the gaps and the worst waits.

/** @import {Bounds, Wait} from "./shapes.js" */
/** @import {Span} from "./span.js" */
import { fill, h } from "./dom.js";
import { atLeast, clock, day, period, when } from "./format.js";
import { HELP, pickByKeys, pickByPointer } from "./picker.js";
import { axis, boxed, color } from "./plot.js";
import { baseline, isLive, spanOf } from "./span.js";
import { waitLink } from "./waits.js";

/** A chart asks for this many steps at most. */
export const POINTS = 240;
/** Of the waits within this share of the axis, only the longest is marked. */
const MARK_WIDTH = 0.02;
/** A wait that is shorter than this share of the longest is not marked. */
const LEAST_MARKED = 0.02;

/**
 * @typedef {object} Scene What the plots of a view share.
 * @property {Span} reach
 * @property {Span} selection
 * @property {Bounds[]} gaps
 *
 * @callback Block Paints a step from one height to another.
 * @param {number} step
 * @param {number} low
 * @param {number} high
 * @param {string} color
 * @param {number} [opacity]
 * @returns {void}
 *
 * @typedef {object} Options
 * @property {number} height
 * @property {uPlot.Axis} axis The vertical one.
 * @property {() => [number, number]} range
 * @property {(block: Block) => void} paint
 * @property {(step: number, value: number | null) => void} [point] The step is -1 for none.
 */

export class TimePlot {
  /** @type {Scene} */
  #scene = { reach: [0, 1], selection: [0, 0], gaps: [] };
  /** @type {Span[]} */
  #steps = [];
  #overlay = h("div");
  #draft = h("div", { "aria-live": "polite" });
  #plot;

  /**
   * @param {string} description
   * @param {Options} options
   */
  constructor(description, { height, axis: vertical, range, paint, point }) {
    const { box, plot } = boxed(description, {
      height,
      ms: 1,
      padding: [14, 20, 0, 0],
      series: [{}, { paths: () => null, points: { show: false } }],
      scales: { x: { range: () => this.#scene.reach }, y: { range } },
      axes: [axis({ size: 32, space: 75, values: timeLabels }), { size: 52, ...vertical }],
      hooks: { draw: [(drawn) => this.#paint(drawn, paint)] },
    });
    this.element = box;
    this.#plot = plot;
    box.role = "group";
    const area = plot.over;
    Object.assign(area, { tabIndex: 0, role: "application", ariaLabel: `${description}. ${HELP}` });
    area.append(this.#overlay, this.#draft);

    /** @type {import("./picker.js").Surface} */
    const surface = {
      area,
      reach: () => this.#scene.reach,
      selection: () => this.#scene.selection,
      steps: () => this.#steps,
      draft: (span) => {
        fill(this.#draft, span && this.#band("draft", span, h("span", {}, period(span))));
      },
      point: (time, share) => {
        const [low, high] = range();
        const step = this.#steps.findIndex(([from, to]) => time && from <= time && time < to);
        point?.(step, share === undefined ? null : low + share * (high - low));
      },
    };
    pickByPointer(surface);
    pickByKeys(surface);
  }

  /**
   * @param {Scene} scene
   * @param {{start: string, seconds: number}[]} steps The oldest comes first.
   * @param {Wait[]} waits The longest comes first.
   */
  show(scene, steps, waits = []) {
    this.#scene = scene;
    this.#steps = steps.map(({ start, seconds }) => {
      const from = Date.parse(start);
      return [from, Math.round(from + 1000 * seconds)];
    });
    this.#plot.setData([scene.reach, [0, 0]]);
    const compared = baseline();
    fill(
      this.#overlay,
      ...scene.gaps.map(spanOf).map((gap) => {
        const band = this.#band("gap", gap, h("span", {}, "daemon down"));
        band?.setAttribute("title", `The daemon was not running, ${period(gap)}`);
        return band;
      }),
      compared && this.#band("baseline", compared, h("span", {}, "baseline")),
      this.#band(isLive() ? "window" : "selection", scene.selection),
      ...this.#marks(waits),
    );
  }

  /** @param {number} time @returns {number} From 0 to 1, within the plot. */
  #place(time) {
    const [from, to] = this.#scene.reach;
    return (time - from) / (to - from);
  }

  /**
   * @param {string} kind
   * @param {Span} span
   * @param {HTMLElement} [label]
   */
  #band(kind, [from, to], label) {
    const [left, right] = [Math.max(0, this.#place(from)), Math.min(1, this.#place(to))];
    const style = `left: ${100 * left}%; width: ${100 * (right - left)}%`;
    return left < right ? h("div", { class: `band ${kind}`, style }, label) : null;
  }

  /** @param {Wait[]} waits */
  #marks(waits) {
    /** @type {number[]} */
    const taken = [];
    const least = LEAST_MARKED * (waits[0]?.duration_seconds ?? 0);
    const worst = waits.filter((wait) => !wait.may_be_idle && wait.duration_seconds >= least);
    return worst.map((wait) => {
      const place = Math.max(0, this.#place(Date.parse(wait.start)));
      if (place > 1 || taken.some((other) => Math.abs(other - place) < MARK_WIDTH)) return null;
      taken.push(place);
      const length = atLeast(wait.duration_seconds, wait.open || wait.lower_bound);
      // The list of waits is the keyboard's way to them.
      return h("a", {
        class: `mark ${(wait.root ?? wait).state}`,
        style: `left: ${100 * place}%`,
        title: `${wait.name}: ${wait.state} for ${length} at ${when(wait.start)}`,
        href: waitLink(wait),
        tabindex: "-1",
      });
    });
  }

  /**
   * @param {uPlot} plot
   * @param {Options["paint"]} paint
   */
  #paint(plot, paint) {
    const { ctx, bbox } = plot;
    const at = (/** @type {number} */ value, /** @type {string} */ scale) =>
      Math.round(plot.valToPos(value, scale, true));
    /** @type {Record<string, string>} */
    const colors = {};
    ctx.save();
    ctx.beginPath();
    ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
    ctx.clip();
    paint((step, low, high, name, opacity = 1) => {
      const [left, right] = this.#steps[step].map((time) => at(time, "x"));
      const [top, bottom] = [at(high, "y"), at(low, "y")];
      ctx.fillStyle = colors[name] ??= color(name);
      ctx.globalAlpha = opacity;
      ctx.fillRect(left, top, Math.max(1, right - left), bottom - top);
    });
    ctx.restore();
  }
}

/**
 * The first label of each day has the date under it.
 * @type {uPlot.Axis.DynamicValues}
 */
function timeLabels(_, times, __, ___, gap) {
  return times.map((time, index) => {
    const label = clock(time).slice(0, gap < 60_000 ? 8 : 5);
    return index && day(time) === day(times[index - 1]) ? label : `${label}\n${day(time)}`;
  });
}
