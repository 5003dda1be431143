// Bad minutes that are too small a share of a long span to be among its findings. `why` finds them.

/** @import {Query} from "./api.js" */
/** @import {Covered, Episode} from "./shapes.js" */
import { SlowAnswer, get, unlessMissing } from "./api.js";
import { h } from "./dom.js";
import { period } from "./format.js";
import { badge, keyOf, remedy, workloadName } from "./parts.js";
import { selectionLink, spanOf } from "./span.js";

/** The daemon looks for none in a shorter span. */
const LEAST_SECONDS = 120;

export class Episodes {
  /** @type {SlowAnswer<{findings: Episode[]} | null>} */
  #answer = new SlowAnswer();
  /** @type {{key: string, episodes: Episode[]}} */
  #last = { key: "", episodes: [] };

  /**
   * Those that are known so far.
   * @param {Query} query The span, and a group if any.
   */
  of(query) {
    return this.#last.key === JSON.stringify(query) ? this.#last.episodes : [];
  }

  /**
   * @param {Query} query
   * @param {Covered} covered
   */
  async load(query, covered) {
    const key = JSON.stringify(query);
    const ask = () => unlessMissing(get("why", { ...query, worst: 0 }));
    const answer = covered.seconds < LEAST_SECONDS ? null : await this.#answer.get(key, ask);
    this.#last = { key, episodes: answer?.findings.filter(({ episode }) => episode) ?? [] };
  }
}

/** @param {Episode} episode */
export function episodeCard(episode) {
  const [span, group] = [spanOf(episode), { finding: episode }];
  return h(
    "article",
    { class: `${episode.kind} episode`, "data-key": `episode ${keyOf(episode)}` },
    h("h2", {}, workloadName(episode), badge(group)),
    h("p", {}, "Only in ", h("a", { href: selectionLink(span) }, period(span)), ": ", episode.text),
    remedy(group),
  );
}
