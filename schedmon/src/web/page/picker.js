// Picking a span on a plot, with a pointer or with the keyboard.

/** @import {Span} from "./span.js" */
import { around } from "./dom.js";
import { isPickingBaseline, pick } from "./timebar.js";

/** A pointer that moved less than this has clicked. */
const LEAST_DRAG_PIXELS = 4;

export const HELP =
  "Drag to select a span, or with Shift the baseline. " +
  "The arrow keys move, with Shift they select, and Enter or B takes the span or the baseline.";

/**
 * @typedef {object} Surface
 * @property {HTMLElement} area It covers the time axis exactly.
 * @property {() => Span} reach
 * @property {() => Span} selection
 * @property {() => Span[]} steps
 * @property {(span: Span | null) => void} draft Shows what is being picked.
 * @property {(time: number | null, height?: number) => void} point `height` is from 0 to 1.
 */

/** @param {Surface} surface */
export function pickByPointer({ area, reach, steps, draft, point }) {
  /** @type {{x: number, time: number} | null} */
  let grabbed = null;

  /** @param {PointerEvent} event */
  const timeAt = ({ clientX }) => {
    const [{ left, width }, [from, to]] = [area.getBoundingClientRect(), reach()];
    return Math.round(from + Math.min(1, Math.max(0, (clientX - left) / width)) * (to - from));
  };
  /** @param {PointerEvent} event @returns {Span | null} */
  const picked = (event) => {
    if (!grabbed) return null;
    const time = timeAt(event);
    if (Math.abs(event.clientX - grabbed.x) >= LEAST_DRAG_PIXELS) {
      return [Math.min(grabbed.time, time), Math.max(grabbed.time, time)];
    }
    return steps().find(([from, to]) => from <= time && time < to) ?? null;
  };
  const release = () => {
    grabbed = null;
    draft(null);
  };

  area.addEventListener("pointerdown", (event) => {
    if (event.button !== 0 || around(event, "a")) return;
    grabbed = { x: event.clientX, time: timeAt(event) };
    area.setPointerCapture(event.pointerId);
    draft(picked(event));
  });
  area.addEventListener("pointermove", (event) => {
    const { bottom, height } = area.getBoundingClientRect();
    point(timeAt(event), (bottom - event.clientY) / height);
    if (grabbed) draft(picked(event));
  });
  area.addEventListener("pointerup", (event) => {
    const span = picked(event);
    release();
    if (span && span[0] < span[1]) pick(span, event.shiftKey || isPickingBaseline());
  });
  area.addEventListener("pointercancel", release);
  area.addEventListener("pointerleave", () => point(null));
}

/** @param {Surface} surface */
export function pickByKeys({ area, selection, steps, draft, point }) {
  /** The steps at the two ends of the draft. @type {{anchor: Span, head: Span} | null} */
  let ends = null;

  /** @returns {Span | null} */
  const picked = () =>
    ends && [Math.min(ends.anchor[0], ends.head[0]), Math.max(ends.anchor[1], ends.head[1])];
  const release = () => {
    ends = null;
    draft(null);
    point(null);
  };

  area.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const [all, span] = [steps(), picked()];
    /** @type {Record<string, number>} */
    const moves = { ArrowLeft: -1, ArrowRight: 1, PageUp: -10, PageDown: 10 };
    const move = { ...moves, Home: -all.length, End: all.length }[event.key];
    if (move && all.length) {
      // Steps come and go while the chart is live, so the place is kept as a time.
      const time = ends ? (ends.head[0] + ends.head[1]) / 2 : selection()[1];
      const to = all.findLastIndex(([from]) => from < time) + move;
      const head = all[Math.min(all.length - 1, Math.max(0, to))];
      ends = { anchor: event.shiftKey ? (ends?.anchor ?? head) : head, head };
      draft(picked());
      point((head[0] + head[1]) / 2);
    } else if (span && ["enter", "b", "escape"].includes(event.key.toLowerCase())) {
      release();
      if (event.key !== "Escape") pick(span, event.key !== "Enter" || isPickingBaseline());
    } else {
      return;
    }
    event.preventDefault();
  });
  area.addEventListener("blur", release);
}
