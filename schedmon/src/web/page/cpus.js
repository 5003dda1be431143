// Each CPU's load and queue over time, and the machine's headroom.

/** @import {Query} from "./api.js" */
/** @import {Covered, Cpu, CpuStep, Status} from "./shapes.js" */
import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { average, percent, when } from "./format.js";
import { during, figure, panel } from "./parts.js";
import { workloadLink } from "./place.js";
import { axis } from "./plot.js";
import { isLive, reach, reachQuery, spanOf } from "./span.js";
import { POINTS, TimePlot } from "./time-plot.js";

/** Up to this many CPUs, each has a lane with bars. Past it, lanes are too thin and are shaded. */
const MOST_WITH_BARS = 16;
/** All CPUs together get this many points, so that a large machine's answer stays small. */
const POINTS_IN_ALL = 8000;

/** So many CPUs are described, those with the longest queues. */
const MOST_DESCRIBED = 4;

/** A lane for each CPU, with the first at the top. */
class Lanes {
  /** @type {Cpu[]} */
  #cpus = [];
  /** A CPU has no step while it is offline. @type {CpuStep[]} */
  #steps = [];
  /** By lane and step. @type {(number | undefined)[][]} */
  #values = [];
  /** The value that fills a lane. */
  #full = 1;
  #legend = h("p", { class: "legend" });
  #measure;
  #plot;

  /**
   * @param {number} count
   * @param {{title: string, field: "busy" | "queue", color: string, format: (value: number) => string}} measure
   */
  constructor(count, measure) {
    this.#measure = measure;
    const stride = Math.ceil(count / 8);
    const lanes = () => [...this.#cpus.keys()].filter((lane) => lane % stride === 0);
    this.#plot = new TimePlot(`${measure.title} over time`, {
      height: 46 + Math.min(260, Math.max(80, 16 * count)),
      axis: axis({
        size: 58,
        grid: { show: false },
        splits: () => lanes().map((lane) => -lane - 0.5),
        values: () => lanes().map((lane) => `CPU ${this.#cpus[lane].cpu}`),
      }),
      range: () => [-this.#cpus.length || -1, 0],
      paint: (block) => {
        for (const [lane, values] of this.#values.entries()) {
          for (const [step, value] of values.entries()) {
            if (value === undefined) continue;
            const [floor, share] = [-lane - 1, Math.min(1, value / this.#full)];
            if (count > MOST_WITH_BARS) {
              block(step, floor, floor + 1, measure.color, share);
            } else {
              block(step, floor, floor + 0.88, "grid");
              block(step, floor, floor + 0.88 * share, measure.color);
            }
          }
        }
      },
      point: (step, height) => this.#showLegend(step, height),
    });
    this.element = h("figure", {}, h("figcaption", {}, measure.title), this.#plot.element);
    this.element.append(this.#legend);
  }

  /**
   * @param {import("./time-plot.js").Scene} scene
   * @param {Cpu[]} cpus
   */
  show(scene, cpus) {
    const byStart = (/** @type {CpuStep[]} */ steps) => new Map(steps.map((it) => [it.start, it]));
    this.#cpus = cpus;
    this.#steps = [...byStart(cpus.flatMap(({ steps }) => steps)).values()];
    this.#values = cpus.map(({ steps }) => {
      const own = byStart(steps);
      return this.#steps.map(({ start }) => own.get(start)?.[this.#measure.field] ?? undefined);
    });
    this.#full = Math.ceil(Math.max(1, ...this.#values.flat().map((value) => value ?? 0)));
    this.#plot.show(scene, this.#steps);
    if (!this.element.matches(":hover, :focus-within")) this.#showLegend(-1, null);
  }

  /**
   * @param {number} step
   * @param {number | null} height Without one, the CPU with the most is shown.
   */
  #showLegend(step, height) {
    const { format } = this.#measure;
    if (step < 0) return fill(this.#legend, figure("A full lane is", format(this.#full)));
    const values = this.#values.map((lane) => lane[step] ?? 0);
    const pointed = height === null ? -1 : Math.floor(-height);
    const lane = pointed in values ? pointed : values.indexOf(Math.max(...values));
    fill(
      this.#legend,
      figure(`CPU ${this.#cpus[lane].cpu}`, format(values[lane])),
      figure("at", when(this.#steps[step].start)),
    );
  }
}

/** @param {Cpu[]} cpus */
function fullest(cpus) {
  const row = (/** @type {Cpu} */ { cpu, busy, queue, holders }) =>
    h(
      "p",
      { class: "legend" },
      h("b", {}, `CPU ${cpu}`),
      figure("busy", percent(busy ?? 0)),
      figure("queue", average(queue)),
      ...holders
        .slice(0, 3)
        .map((it) => figure(h("a", { href: workloadLink(it.labels) }, it.name), percent(it.share))),
    );
  const worst = cpus.toSorted((a, b) => b.queue - a.queue).slice(0, MOST_DESCRIBED);
  return cpus.filter((cpu) => worst.includes(cpu)).map(row);
}

export class CpuPanel {
  #note = h("span");
  #headroom = h("div", { id: "headroom" });
  #lanes;

  /** @param {Status} status */
  constructor({ cpus, history }) {
    /** @type {ConstructorParameters<typeof Lanes>[1][]} */
    const measures = [
      { title: "Load", field: "busy", color: "running", format: percent },
      { title: "Queue, in waiting threads", field: "queue", color: "preempted", format: average },
    ];
    this.#lanes = history ? measures.map((measure) => new Lanes(cpus ?? 1, measure)) : [];
    const plots = h("div", { class: "pair" }, ...this.#lanes.map(({ element }) => element));
    this.element = panel("CPUs", this.#note, this.#headroom, plots);
    this.element.id = "cpus";
  }

  /**
   * Fetches, and gives what shows it.
   * @param {Status} status
   * @param {Query} span
   * @param {Covered} covered
   */
  async load(status, span, covered) {
    const selection = spanOf(covered);
    const near = reach(status, selection);
    const points = Math.min(POINTS, Math.ceil(POINTS_IN_ALL / (status.cpus ?? 1)));
    const isWider =
      status.history && (!isLive() || near[1] - near[0] > selection[1] - selection[0]);
    const [own, wider] = await Promise.all([
      get("cpus", { ...span, points: isWider ? 1 : points, limit: 1000 }),
      isWider && get("cpus", { ...reachQuery(status, near), points, limit: 1000 }),
    ]);
    const [{ headroom, items }, past] = [own, wider || own];
    return () => {
      fill(this.#note, during(covered));
      fill(this.#headroom, h("p", {}, headroom?.text), ...fullest(items));
      const scene = { reach: near, selection, gaps: past.gaps };
      for (const lanes of this.#lanes) lanes.show(scene, past.items);
    };
  }
}
