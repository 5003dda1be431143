// Shows the view that the URL names, keeps it fresh, and says when it cannot.

/** @import {Covered, Status} from "./shapes.js" */
import { Refusal, SignedOut, get } from "./api.js";
import { around, byId, fill, h } from "./dom.js";
import { clock, counted } from "./format.js";
import { machineView } from "./machine.js";
import { isAtWorkload, labels, machineLink, rememberMachine, workloadLink } from "./place.js";
import { destroyPlots } from "./plot.js";
import { liveLink, spanOf } from "./span.js";
import { closeForm, showTimebar } from "./timebar.js";
import { currentToken, forgetToken, offerToken, takeTokenFromAddress } from "./token.js";
import { workloadView } from "./workload.js";

/**
 * @typedef {object} View
 * @property {string} title
 * @property {HTMLElement[]} elements
 * @property {(status: Status) => Promise<Loaded>} load
 *
 * @typedef {object} Loaded
 * @property {Covered} covered
 * @property {() => void} show
 * @property {() => Promise<() => void>} loadRest Fetches what the first screen need not wait for.
 */

const TICK_MILLIS = 3000;
/** A long span costs the daemon more and changes less. It is fetched this often in its length. */
const RENEWALS = 120;
const LONGEST_PAUSE_MILLIS = 60_000;
/** Numbers are marked as old at this age, if a request has been under way for `PATIENCE_MILLIS`. */
const OLD_MILLIS = 4600;
const PATIENCE_MILLIS = 1500;
/** The controls that these keys press. */
const SHORTCUTS = new Map([
  ["p", "pause"],
  ["t", "choose"],
  ["c", "compare"],
  ["[", "earlier"],
  ["]", "later"],
]);

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const tokenField = /** @type {HTMLInputElement} */ (byId("token"));
/** `arrive` runs as the view gets its first numbers. @type {{key: string, view: View, arrive?: () => void} | undefined} */
let shown;
/** @type {number | undefined} */
let shownAt;
/** @type {number | undefined} */
let heardAt;
let dueAt = 0;
/** How the reader left the machine's view: how far down, and through which link. */
let departure = { top: 0, row: "" };
/** @type {number | undefined} */
let timer;
/** Only the answers to the latest round are shown. */
let rounds = 0;

function refresh() {
  dueAt = 0;
  tick();
}

/** Asks whether the daemon is there, and for new numbers if they are due. */
async function tick() {
  const [round, start] = [++rounds, Date.now()];
  expectAnswer();
  try {
    const status = await get("status");
    if (round === rounds && (start >= dueAt || !byId("trouble").hidden)) await load(status, round);
    if (round !== rounds) return;
    heardAt = Date.now();
    report(null);
  } catch (error) {
    if (round !== rounds) return;
    if (error instanceof SignedOut) return showSignIn(error.wrongToken);
    explain(error);
  }
  clearTimeout(timer);
  delete main.dataset.loading;
  // A slow daemon gets a rest, and a page that nobody sees costs it nothing.
  const rest = Math.max(TICK_MILLIS / 3, start + TICK_MILLIS - Date.now());
  if (!document.hidden) timer = setTimeout(tick, rest);
}

function expectAnswer() {
  clearTimeout(timer);
  const patience = Math.max(PATIENCE_MILLIS, (heardAt ?? Date.now()) + OLD_MILLIS - Date.now());
  timer = setTimeout(() => report(`Waiting for the daemon.${age()}`), patience);
}

/**
 * @param {Status} status
 * @param {number} round
 */
async function load(status, round) {
  const start = Date.now();
  showSignedIn(true);
  showHeader(status);
  const entered = enter(status);
  const { covered, show, loadRest } = await entered.view.load(status);
  if (round !== rounds) return;
  showTimebar(status, covered);
  show();
  entered.arrive?.();
  shownAt = heardAt = Date.now();
  if (main.dataset.loading) main.dataset.loading = "rest";
  expectAnswer();

  const showRest = await loadRest();
  if (round !== rounds) return;
  showRest();
  entered.arrive?.();
  entered.arrive = undefined;
  const [from, to] = spanOf(covered);
  dueAt = status.history ? start + Math.min((to - from) / RENEWALS, LONGEST_PAUSE_MILLIS) : 0;
}

/**
 * Replaces the view by the form. Nothing is fetched until the form is sent.
 * @param {boolean} wrongToken
 */
function showSignIn(wrongToken) {
  clearTimeout(timer);
  destroyPlots();
  main.replaceChildren();
  shown = shownAt = heardAt = undefined;
  report(null);
  document.title = "schedmon needs its token";
  showSignedIn(false);
  byId("timebar").hidden = byId("windows").hidden = true;
  byId("wrong-token").hidden = !wrongToken;
  tokenField.focus();
}

/** @param {boolean} signedIn */
function showSignedIn(signedIn) {
  byId("sign-in").hidden = signedIn;
  byId("sign-out").hidden = !currentToken();
  byId("machine").hidden = !signedIn;
}

/** @param {Status} status */
function enter(status) {
  // After a restart this may be a daemon with other flags.
  const key = JSON.stringify([isAtWorkload() && labels(), !status.history, status.cpus]);
  if (shown?.key === key) return shown;
  const isFirst = !shown;
  if (byId("workloads") && isAtWorkload()) {
    departure = { top: scrollY, row: JSON.stringify(labels()) };
  }
  destroyPlots();
  const view = isAtWorkload() ? workloadView(status) : machineView(status, refresh);
  main.replaceChildren(...view.elements);
  document.title = `${view.title} · ${status.hostname} · schedmon`;
  scrollTo(0, 0);
  const arrive = () => {
    const rows = [...main.querySelectorAll("#workloads tr")];
    const row = rows.find((row) => row.getAttribute("data-key") === departure.row);
    (row?.querySelector("a") ?? main.querySelector("h1"))?.focus({ preventScroll: true });
    if (!isAtWorkload()) scrollTo(0, departure.top);
  };
  return (shown = { key, view, arrive: isFirst ? undefined : arrive });
}

/** @param {Status} status */
function showHeader({ hostname, cpus, version }) {
  byId("home").setAttribute("href", machineLink());
  byId("home").title = `schedmon ${version}`;
  fill(byId("machine"), hostname, cpus !== null && ` · ${counted(cpus, "CPU")}`);
}

function age() {
  return shownAt ? ` These numbers are old: they came at ${clock(shownAt)}.` : "";
}

/** @param {unknown} error */
function explain(error) {
  if (!(error instanceof Refusal)) {
    report(`The daemon is not answering.${age()} The page keeps trying.`);
  } else if (error.status === 401) {
    report(`The daemon no longer lets this browser in. Reload the page to sign in.${age()}`);
  } else {
    const time = { window: null, from: null, to: null, baseline_from: null, baseline_to: null };
    const href = isAtWorkload() ? workloadLink(labels(), time) : "#";
    report(`The daemon refused: ${error.message}.${age()} `, h("a", { href }, "Reset the view"));
  }
}

/**
 * @param {string | null} trouble
 * @param {HTMLElement} [wayOut]
 */
function report(trouble, wayOut) {
  fill(byId("trouble"), trouble, wayOut);
  byId("trouble").hidden = !trouble;
  document.body.classList.toggle("stale", Boolean(trouble));
}

byId("sign-in").addEventListener("submit", () => {
  offerToken(tokenField.value);
  tokenField.value = "";
  refresh();
});
byId("sign-out").addEventListener("click", () => {
  forgetToken(currentToken());
  refresh();
});
// Another tab has signed in or out.
addEventListener("storage", refresh);

addEventListener("keydown", (event) => {
  if (!shown || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape") {
    if (closeForm() || around(event, "input")) return;
    location.hash = isAtWorkload() ? machineLink() : liveLink();
    return;
  }
  const control = document.getElementById(SHORTCUTS.get(event.key) ?? "");
  const search = event.key === "/" ? document.getElementById("search") : null;
  if (around(event, "input") || !(search ?? control?.checkVisibility())) return;
  event.preventDefault();
  search?.focus();
  control?.click();
});

addEventListener("hashchange", () => {
  rememberMachine();
  main.dataset.loading = "all";
  refresh();
});
document.addEventListener("visibilitychange", () => {
  if (!document.hidden) refresh();
});
// The page's height is not known until its numbers have come, so it restores the place itself.
history.scrollRestoration = "manual";
takeTokenFromAddress();
rememberMachine();
refresh();
