// What changed between the baseline and the span that is shown.

/** @import {Query} from "./api.js" */
/** @import {Change, Changes} from "./shapes.js" */
import { get } from "./api.js";
import { h } from "./dom.js";
import { period } from "./format.js";
import { keyOf, panel, stateName, workloadName } from "./parts.js";
import { chosenNumber } from "./place.js";
import { baselineLink, baselineQuery, spanOf } from "./span.js";
import { pager } from "./table.js";

const CHANGES = 8;

/** @param {Query} query The span, and a workload's labels if any. */
export async function fetchChanges(query) {
  const compared = baselineQuery();
  const page = { offset: chosenNumber("changes_offset"), limit: CHANGES };
  return compared && get("changes", { ...query, ...compared, ...page });
}

/** @param {Changes | null} page */
export function changesPanel(page) {
  if (!page) return null;
  const row = (/** @type {Change} */ change) =>
    h(
      "li",
      { "data-key": keyOf(change) + change.state + change.kind },
      workloadName(change),
      stateName(change.state),
      h("span", {}, change.text),
    );
  return panel(
    "What changed",
    h(
      "span",
      {},
      `since the baseline, ${period(spanOf(page.baseline))} `,
      h("a", { href: baselineLink(null) }, "Stop comparing"),
    ),
    !page.total && h("p", {}, page.text),
    h("ol", {}, ...page.items.map(row)),
    page.total > CHANGES && pager(page, "change", "changes_offset", CHANGES),
  );
}
