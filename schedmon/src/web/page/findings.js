// The cards of the workloads that are in trouble or cause it. The daemon has chosen and ranked them.

/** @import {Query} from "./api.js" */
/** @import {Episode, Findings} from "./shapes.js" */
import { get } from "./api.js";
import { h } from "./dom.js";
import { episodeCard } from "./episodes.js";
import { counted } from "./format.js";
import { badge, during, keyOf, remedy, workloadName } from "./parts.js";
import { changed, chosen, chosenNumber } from "./place.js";

/** So many findings show at first, and each "more" adds so many. */
const CARDS = { first: 3, more: 24 };
/** The API's largest page. Past it, the table and its filter have the rest. */
const MOST_CARDS = 1000;

/** @param {Query} span */
export function fetchFindings(span) {
  const limit = Math.min(chosenNumber("findings") || CARDS.first, MOST_CARDS);
  return get("findings", { ...span, finding: chosen("finding"), limit });
}

/**
 * @param {Findings} page
 * @param {Episode[]} episodes
 */
export function cards(page, episodes) {
  const kind = chosen("finding");
  const wanted = episodes.filter((episode) => episode.kind === (kind ?? episode.kind));
  if (page.total || wanted.length) {
    const whole = page.items.map((group) =>
      h(
        "article",
        { class: group.finding.kind, "data-key": keyOf(group) },
        h("h2", {}, workloadName(group), badge(group)),
        h("p", {}, group.finding.text),
        remedy(group),
      ),
    );
    return [...whole, ...wanted.map(episodeCard)];
  }
  const [tone, text] = !page.seconds
    ? ["idle", "The daemon has no record of this span."]
    : kind
      ? ["idle", `No finding is of the kind “${kind}” ${during(page)}.`]
      : ["fine", `No workload has waited much ${during(page)}.`];
  return [h("article", { class: tone }, h("p", {}, text))];
}

/**
 * The links to the other findings, and those that filter the cards and the table by kind.
 * @param {Findings} page
 * @param {Episode[]} episodes
 */
export function findingLinks({ total, items, kinds }, episodes) {
  const counts = { ...kinds };
  for (const { kind } of episodes) counts[kind] = (counts[kind] ?? 0) + 1;
  const more = (/** @type {string} */ text, /** @type {string | null} */ findings) =>
    h("a", { href: changed({ findings }), "data-key": findings ? "more" : "fewer" }, text);
  const rest = counted(total - items.length, "more finding");
  const current = chosen("finding");
  const filter = (/** @type {string | null} */ finding, /** @type {string} */ text) => {
    const attributes = { class: `badge ${finding ?? "idle"}`, "data-key": finding };
    const href = changed({ finding, offset: null });
    return h("a", { ...attributes, href, "aria-current": String(finding === current) }, text);
  };
  const filters = Object.entries(counts).map(([kind, count]) => filter(kind, `${kind} ${count}`));
  return [
    total > items.length && more(rest, String(items.length + CARDS.more)),
    items.length > CARDS.first && more("Only the worst", null),
    (current !== null || filters.length > 0) &&
      h("nav", { "aria-label": "Filter by finding" }, filter(null, "all"), ...filters),
  ];
}
