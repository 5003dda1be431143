// The controls for time: what span is shown, the way back to live, and the baseline.

/** @import {Covered, Status} from "./shapes.js" */
/** @import {Span} from "./span.js" */
import { byId, fill, h } from "./dom.js";
import { duration, localInput, period, zone } from "./format.js";
import {
  WINDOWS,
  baseline,
  baselineLink,
  isLive,
  liveLink,
  liveWindow,
  remembered,
  selectionLink,
  spanOf,
} from "./span.js";

const form = /** @type {HTMLFormElement} */ (byId("times"));
const [fromField, toField] = form.querySelectorAll("input");

/** @type {Covered | undefined} */
let shown;

/** While this holds, a span that is picked on a chart becomes the baseline. */
export function isPickingBaseline() {
  return byId("compare").ariaExpanded === "true";
}

/**
 * @param {Span} span
 * @param {boolean} asBaseline
 */
export function pick(span, asBaseline) {
  location.hash = (asBaseline ? baselineLink : selectionLink)(span);
  closeForm();
}

/** Gives whether it was open. */
export function closeForm() {
  if (form.hidden) return false;
  if (form.contains(document.activeElement)) byId(opener()).focus();
  form.hidden = true;
  byId("compare").ariaExpanded = byId("choose").ariaExpanded = "false";
  return true;
}

function opener() {
  return isPickingBaseline() ? "compare" : "choose";
}

/** @param {"choose" | "compare"} button */
function toggleForm(button) {
  const wasOpen = byId(button).ariaExpanded === "true";
  closeForm();
  if (wasOpen || !shown) return;
  byId(button).ariaExpanded = "true";
  const span = spanOf(shown);
  const offered = isPickingBaseline() ? (baseline() ?? moved(span, -1)) : span;
  [fromField.value, toField.value] = offered.map(localInput);
  toField.setCustomValidity("");
  const purpose = isPickingBaseline() ? "the baseline" : "a span";
  fill(byId("times-help"), `Drag across a chart to pick ${purpose}, or type it in ${zone()}.`);
  form.hidden = false;
  fromField.focus();
}

/**
 * @param {Span} span
 * @param {number} lengths
 * @returns {Span}
 */
function moved([from, to], lengths) {
  return [from + lengths * (to - from), to + lengths * (to - from)];
}

/**
 * @param {string} id
 * @param {string | false} href Without one the link is hidden.
 */
function offer(id, href) {
  byId(id).hidden = !href;
  if (href) byId(id).setAttribute("href", href);
}

/**
 * @param {Status} status
 * @param {Covered} covered What the numbers on the page cover.
 */
export function showTimebar(status, covered) {
  shown = covered;
  byId("timebar").hidden = false;
  byId("timebar").classList.toggle("selected", !isLive() && Boolean(status.history));
  for (const id of ["windows", "time-controls"]) byId(id).hidden = !status.history;
  if (!status.history) {
    fill(byId("span"), h("b", {}, "Live"), " Totals since the daemon started, with no history");
    return;
  }
  const [span, [oldest, now]] = [spanOf(covered), remembered(status)];
  const seconds = (span[1] - span[0]) / 1000;
  const isPartial = covered.seconds < seconds - 1;
  const recorded = covered.seconds ? `${duration(covered.seconds)} recorded` : "nothing recorded";
  fill(
    byId("span"),
    h("b", {}, isLive() ? "Live" : "Selected"),
    ` ${period(span)} `,
    h("small", {}, `${zone()}, ${isPartial || !seconds ? recorded : duration(seconds)}`),
    covered.warning && h("strong", {}, covered.warning),
  );

  // Pause is a selection of what is shown. One element for both keeps the focus.
  offer("pause", isLive() ? selectionLink(span) : liveLink());
  fill(byId("pause"), isLive() ? "Pause" : "Back to live");
  offer("earlier", !isLive() && span[0] > oldest && selectionLink(moved(span, -1)));
  offer("later", !isLive() && span[1] < now && selectionLink(moved(span, 1)));

  const kept = status.history.seconds * 1000;
  const windows = [...WINDOWS].filter(([name, length]) => length <= kept || name === liveWindow());
  fill(
    byId("windows"),
    ...windows.map(([name]) => {
      const current = String(isLive() && name === liveWindow());
      return h("a", { href: liveLink(name), "data-key": name, "aria-current": current }, name);
    }),
  );
}

byId("choose").addEventListener("click", () => toggleForm("choose"));
byId("compare").addEventListener("click", () => toggleForm("compare"));
form.addEventListener("input", () => {
  const isBackwards = Date.parse(toField.value) <= Date.parse(fromField.value);
  toField.setCustomValidity(isBackwards ? "The end must come after the start." : "");
});
form.addEventListener("submit", () => {
  pick([Date.parse(fromField.value), Date.parse(toField.value)], isPickingBaseline());
});
