// A wait as a chain: a lane for each thread on one time axis, with the wakeups as arrows.

/** @import {Link, Wait} from "./shapes.js" */
import { h } from "./dom.js";
import { duration, when } from "./format.js";
import { stateAndReason } from "./parts.js";
import { workloadLink } from "./place.js";

/** A root that fills less of its lane than this was in its state only on and off. */
const SOLID = 0.9;

/**
 * Seconds since 1970. `Date` alone would drop the microseconds.
 * @param {string} moment
 */
function precisely(moment) {
  const [fraction = ""] = /\.\d+/.exec(moment) ?? [];
  return Date.parse(moment.replace(fraction, "")) / 1000 + Number(`0${fraction}`);
}

/**
 * Round offsets from the start, about four of them.
 * @param {number} length
 */
function ticks(length) {
  const decade = 10 ** Math.floor(Math.log10(length / 5));
  const step = decade * ([1, 2, 5].find((factor) => length / (factor * decade) <= 5) ?? 10);
  return Array.from({ length: Math.ceil((0.95 * length) / step) }, (_, index) => index * step);
}

/** @param {Wait} wait */
export function chainFigure({ chain, root, chain_text, start, duration_seconds }) {
  if (!chain?.length || !duration_seconds) return null;
  const origin = precisely(start);
  const place = (/** @type {string} */ moment) =>
    100 * Math.min(1, Math.max(0, (precisely(moment) - origin) / duration_seconds));

  const lane = (/** @type {Link} */ link, /** @type {number} */ index) => {
    const { tid, name, labels, state } = link;
    const isRoot = Boolean(root) && index === chain.length - 1;
    const isPartial = link.duration_seconds < SOLID * (precisely(link.end) - precisely(link.start));
    const woken = chain[index - 1];
    const wakeup = woken?.tid !== tid && woken?.wakeup;
    const hasLabels = labels && Object.keys(labels).length > 0;
    return h(
      "li",
      { class: isRoot ? "root" : null },
      h(
        "span",
        { class: "name" },
        hasLabels ? h("a", { href: workloadLink(labels) }, name) : name,
        isRoot && h("span", { class: `badge ${state}` }, "root"),
        " ",
        h("small", {}, String(tid)),
      ),
      h(
        "span",
        { class: "name" },
        stateAndReason(link),
        " ",
        h("b", {}, duration(link.duration_seconds)),
        isPartial && h("small", {}, " in all"),
      ),
      h(
        "span",
        { class: "track" },
        h("i", {
          class: isPartial ? `${state} partial` : state,
          style: `left: ${place(link.start)}%; right: ${100 - place(link.end)}%`,
        }),
        wakeup &&
          h("span", {
            class: "arrow",
            role: "img",
            title: `${name} woke ${woken.name} (${wakeup.kind})`,
            style: `left: ${place(wakeup.time)}%`,
          }),
      ),
    );
  };
  const tick = (/** @type {number} */ offset) =>
    h(
      "small",
      { style: `left: ${(100 * offset) / duration_seconds}%` },
      offset ? `+${duration(offset)}` : when(start),
    );
  return h(
    "figure",
    { class: "lanes" },
    h("figcaption", {}, chain_text),
    h("ol", {}, ...chain.map(lane)),
    h("div", { class: "ticks" }, ...ticks(duration_seconds).map(tick)),
  );
}
