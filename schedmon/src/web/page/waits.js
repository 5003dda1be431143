// The list of kept waits. Each opens to its chain, its culprits and its stacks.

/** @import {Query} from "./api.js" */
/** @import {Frame, State, Wait, Waits} from "./shapes.js" */
import { download, get } from "./api.js";
import { chainFigure } from "./chain.js";
import { around, fill, h } from "./dom.js";
import { atLeast, counted, duration, when } from "./format.js";
import { CAUSES, WAITING, aside, figures, panel, stateAndReason } from "./parts.js";
import { amend, changed, chosen, chosenNumber, isAtWorkload, workloadLink } from "./place.js";
import { inside, spanOf } from "./span.js";
import { pager } from "./table.js";

const WAITS = 10;
const CULPRITS = 5;
/** @type {State[]} */
const STATES = [...WAITING, "sleeping"];

/**
 * A link to its workload, with its time selected and the wait open.
 * @param {Wait} wait
 */
export function waitLink(wait) {
  return workloadLink(wait.labels, {
    ...inside(spanOf({ from: wait.start, to: wait.time })),
    wait: wait.id,
  });
}

/** @param {NonNullable<Wait["culprits"]>[number]} culprit */
function holderName({ process, pod, cgroup, cause }) {
  return process ?? pod ?? cgroup ?? CAUSES[cause];
}

/** @param {Wait} wait */
function cause({ open, may_be_idle, root, tid, waker, culprits }) {
  if (open) return "not yet over when last seen";
  if (may_be_idle) return "it may only have had nothing to do";
  if (root && root.tid !== tid) return `root: ${root.name}, ${root.state}`;
  if (culprits?.length) return `behind ${culprits.slice(0, 2).map(holderName).join(", ")}`;
  return waker && `woken by ${waker.handler ?? waker.name ?? waker.context}`;
}

/**
 * @param {string} title
 * @param {Frame[] | undefined} frames
 */
function stack(title, frames) {
  const line = (/** @type {Frame} */ frame) =>
    h(
      "li",
      {},
      frame.function ?? "[unknown]",
      h(
        "small",
        {},
        frame.function && `+0x${frame.offset.toString(16)}`,
        frame.module !== "[kernel]" && ` ${frame.module ?? ""}`,
      ),
    );
  return frames && h("div", {}, h("h3", {}, title), h("ol", {}, ...frames.map(line)));
}

/** @param {Wait} wait */
function explanation(wait) {
  const { culprits, kernel_stack, waker, recording } = wait;
  const holders = culprits?.slice(0, CULPRITS).map((it) => [holderName(it), duration(it.seconds)]);
  const parts = [
    holders && h("div", {}, h("h3", {}, "Who held the CPU"), figures(holders)),
    stack("Where it waited", kernel_stack),
    stack("Its waker", waker?.kernel_stack),
  ];
  return h(
    "div",
    { class: "explanation" },
    chainFigure(wait),
    h("div", { class: "stacks" }, ...parts, !kernel_stack && aside("It has no kernel stack.")),
    h(
      "p",
      { class: "actions" },
      h(
        "a",
        { class: "button", href: waitLink(wait) },
        isAtWorkload() ? "Select its time" : "Open its workload at that time",
      ),
      recording !== undefined &&
        h("button", { type: "button", value: String(recording) }, "Download for Perfetto"),
    ),
  );
}

/**
 * @param {Wait} wait
 * @param {boolean} isOpen
 */
function entry(wait, isOpen) {
  const { start, tid, name, open, lower_bound, duration_seconds } = wait;
  return h(
    "details",
    { "data-key": wait.id, open: isOpen ? "" : null },
    h(
      "summary",
      {},
      h("time", { title: start }, when(start)),
      " ",
      h("b", {}, atLeast(duration_seconds, open || lower_bound)),
      " ",
      stateAndReason(wait),
      " ",
      h("span", {}, name, " ", h("small", {}, String(tid))),
      " ",
      h("small", {}, cause(wait)),
      wait.recording !== undefined && h("span", { class: "badge idle" }, "recorded"),
    ),
    isOpen && explanation(wait),
  );
}

/**
 * @param {string} choice
 * @param {[value: string | null, text: string][]} options The first is the default.
 */
function switcher(choice, options) {
  const current = options.find(([value]) => value === chosen(choice))?.[0] ?? null;
  const option = (/** @type {[string | null, string]} */ [value, text]) => {
    const href = changed({ [choice]: value, waits_offset: null, wait: null });
    return h("a", { href, "aria-current": String(value === current) }, text);
  };
  return h("nav", { class: "switcher" }, ...options.map(option));
}

/**
 * Why a wait may be missing: there was none, it was dropped, or its state is not watched.
 * @param {Waits} page
 */
function omissions({ total, seconds, dropped, thresholds }) {
  if (!total && !seconds) return aside("Nothing was recorded.");
  const asked = WAITING.filter((state) => state === (chosenState() ?? state));
  const off = asked.filter((state) => thresholds[state] === null);
  const sentences = [
    !total && !dropped && !off.length && "There was none.",
    dropped > 0 &&
      `${counted(dropped, "slow wait")} of any state had to be dropped. The longest are kept, and a shorter span may have more.`,
    off.length > 0 &&
      `Slow waits are off for ${off.join(", ")}: only the longest few are kept, with no stacks.`,
  ];
  return sentences.some(Boolean) && aside(sentences.filter(Boolean).join(" "));
}

function chosenState() {
  return STATES.find((state) => state === chosen("waits_state")) ?? null;
}

export class WaitList {
  #note = h("span");
  #list = h("div");
  /** @type {Waits | undefined} */
  #page;
  /** They stay on the page while they are open, whatever newer waits come. @type {Map<string, Wait>} */
  #opened = new Map();
  /** The request that the list answers. */
  #asked = "";

  constructor() {
    this.element = panel("Worst waits", this.#note, this.#list);
    this.element.id = "waits";
    this.#list.addEventListener("toggle", (event) => this.#toggle(event), { capture: true });
    this.#list.addEventListener("click", async (event) => {
      const button = around(event, "button");
      if (!button) return;
      try {
        await download(`recordings/${button.getAttribute("value")}`, { format: "perfetto" });
      } catch (error) {
        alert(`The recording could not be saved: ${/** @type {Error} */ (error).message}`);
      }
    });
  }

  /**
   * Fetches, and gives what shows it.
   * @param {Query} query The span, and a group or a search.
   */
  async load(query) {
    const sort = chosen("waits_sort") === "time" ? "time" : "duration";
    const offset = chosenNumber("waits_offset");
    const asked = { ...query, short: "true", state: chosenState(), sort, offset, limit: WAITS };
    const page = await get("waits", asked);
    const linked = await this.#findLinked(page, query);
    return (/** @type {string} */ note) => {
      if (this.#asked !== JSON.stringify(asked)) this.#opened.clear();
      [this.#asked, this.#page] = [JSON.stringify(asked), page];
      const isNew = linked && !this.#opened.has(linked.id);
      if (isNew && linked.id === chosen("wait")) this.#opened.set(linked.id, linked);
      fill(this.#note, note);
      this.#draw();
      if (isNew) this.#entryOf(linked)?.scrollIntoView({ block: "center" });
    };
  }

  /**
   * The wait that the address names, which need not be on the page.
   * @param {Waits} page
   * @param {Query} query
   */
  async #findLinked(page, query) {
    const key = chosen("wait") ?? "";
    const among = (/** @type {Wait[]} */ waits) => waits.find((wait) => wait.id === key);
    const known = among([...page.items, ...this.#opened.values()]);
    const [, tid] = /^(\d{1,9})-/.exec(key) ?? [];
    if (known || !tid) return known;
    return among((await get("waits", { ...query, short: "true", tid, limit: 1000 })).items);
  }

  /** @param {Wait} wait */
  #entryOf(wait) {
    const entries = [...this.#list.querySelectorAll("details")];
    return entries.find((entry) => entry.dataset.key === wait.id);
  }

  /** @param {Event} event */
  #toggle({ target }) {
    if (!(target instanceof HTMLDetailsElement) || !target.isConnected) return;
    const key = target.dataset.key ?? "";
    const wait = this.#page?.items.find((wait) => wait.id === key) ?? this.#opened.get(key);
    if (target.open && wait) this.#opened.set(key, wait);
    else this.#opened.delete(key);
    amend({ wait: [...this.#opened.keys()].at(-1) ?? null });
    this.#draw();
  }

  #draw() {
    if (!this.#page) return;
    const waits = new Map(this.#page.items.map((wait) => [wait.id, wait]));
    for (const [key, wait] of this.#opened) {
      this.#opened.set(key, waits.get(key) ?? wait);
      if (!waits.has(key)) waits.set(key, wait);
    }
    /** @type {[string, string][]} */
    const states = STATES.map((state) => [state, state]);
    fill(
      this.#list,
      h(
        "div",
        { class: "actions" },
        switcher("waits_sort", [
          [null, "longest"],
          ["time", "latest"],
        ]),
        switcher("waits_state", [[null, "any state"], ...states]),
      ),
      ...[...waits].map(([key, wait]) => entry(wait, this.#opened.has(key))),
      omissions(this.#page),
      this.#page.total > 0 && pager(this.#page, "wait", "waits_offset", WAITS),
    );
    for (const [key, wait] of waits) {
      this.#entryOf(wait)?.toggleAttribute("open", this.#opened.has(key));
    }
  }
}
