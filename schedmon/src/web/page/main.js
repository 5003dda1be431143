// Shows the view that the URL names, keeps it fresh, and says when it cannot.

/** @import {Status} from "./api.js" */
import { Refusal, SignedOut, get } from "./api.js";
import { destroyPlots } from "./charts.js";
import { byId, fill, h } from "./dom.js";
import { clock, counted } from "./format.js";
import { machineView } from "./machine.js";
import { WINDOWS, changed, chosen, here, labels, machineLink } from "./place.js";
import { currentToken, forgetToken, offerToken, takeTokenFromAddress } from "./token.js";
import { workloadView } from "./workload.js";

/**
 * @typedef {object} View
 * @property {string} title
 * @property {HTMLElement[]} elements
 * @property {(window: string | null) => Promise<() => void>} load Fetches, and gives what shows it.
 */

const REFRESH_MILLIS = 3000;

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const tokenField = /** @type {HTMLInputElement} */ (byId("token"));
/** @type {{key: string, status: Status, view: View} | undefined} */
let shown;
/** @type {number | undefined} */
let shownAt;
/** @type {number | undefined} */
let timer;
/** Only the answers to the latest round are shown. */
let rounds = 0;
let paused = false;

async function refresh() {
  const round = ++rounds;
  clearTimeout(timer);
  try {
    // After trouble this may be another daemon, with other flags.
    const status = shown && byId("trouble").hidden ? shown.status : await get("status");
    if (round !== rounds) return;
    const window = status.history && (chosen("window") ?? WINDOWS[0]);
    showSignedIn(true);
    showHeader(status, window);
    const show = await enter(status).load(window);
    if (round !== rounds) return;
    show();
    shownAt = Date.now();
    report(null);
  } catch (error) {
    if (round !== rounds) return;
    if (error instanceof SignedOut) return showSignIn(error.wrongToken);
    report(explain(error));
  }
  // A page that nobody sees costs the daemon nothing.
  if (!paused && !document.hidden) timer = setTimeout(refresh, REFRESH_MILLIS);
}

/**
 * Replaces the view by the form. Nothing is fetched until the form is sent.
 * @param {boolean} wrongToken
 */
function showSignIn(wrongToken) {
  destroyPlots();
  main.replaceChildren();
  shown = shownAt = undefined;
  report(null);
  document.title = "schedmon needs its token";
  showSignedIn(false);
  byId("wrong-token").hidden = !wrongToken;
  tokenField.focus();
}

/** @param {boolean} signedIn */
function showSignedIn(signedIn) {
  byId("sign-in").hidden = signedIn;
  byId("sign-out").hidden = !currentToken();
  for (const id of ["machine", "windows", "pause"]) byId(id).hidden = !signedIn;
}

/** @param {Status} status */
function enter(status) {
  const isWorkload = here().view === "workload";
  const key = JSON.stringify([isWorkload && labels(), !status.history]);
  if (shown?.key === key) return shown.view;
  destroyPlots();
  const view = isWorkload ? workloadView(status) : machineView(status, refresh);
  main.replaceChildren(...view.elements);
  document.title = `${view.title} · ${status.hostname} · schedmon`;
  if (shown) {
    scrollTo(0, 0);
    main.querySelector("h1")?.focus({ preventScroll: true });
  }
  shown = { key, status, view };
  return view;
}

/**
 * @param {Status} status
 * @param {string | null} window
 */
function showHeader({ hostname, cpus, version }, window) {
  byId("home").setAttribute("href", machineLink());
  byId("home").title = `schedmon ${version}`;
  fill(byId("machine"), hostname, cpus !== null && ` · ${counted(cpus, "CPU")}`);
  const choice = (/** @type {string} */ name) =>
    h(
      "a",
      {
        href: changed({ window: name }),
        "data-key": name,
        "aria-current": String(name === window),
      },
      name,
    );
  fill(byId("windows"), ...(window ? WINDOWS.map(choice) : []));
}

/** @param {unknown} error */
function explain(error) {
  const stale = shownAt ? ` These numbers are from ${clock(shownAt)}.` : "";
  if (!(error instanceof Refusal))
    return `The daemon is not answering.${stale} The page keeps trying.`;
  if (error.status === 401)
    return `The daemon no longer lets this browser in. Reload the page to sign in.${stale}`;
  return `The daemon refused: ${error.message}.${stale}`;
}

/** @param {string | null} trouble */
function report(trouble) {
  const banner = byId("trouble");
  // A screen reader announces every change.
  if (banner.textContent !== (trouble ?? "")) banner.textContent = trouble;
  banner.hidden = !trouble;
  main.classList.toggle("stale", Boolean(trouble));
}

byId("pause").addEventListener("click", () => {
  paused = !paused;
  byId("pause").textContent = paused ? "Resume" : "Pause";
  byId("pause").classList.toggle("paused", paused);
  if (paused) clearTimeout(timer);
  else refresh();
});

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
  const search = document.getElementById("search");
  if (event.key === "/" && search && event.target !== search) {
    event.preventDefault();
    search.focus();
  } else if (event.key === "Escape" && here().view) {
    location.hash = machineLink();
  }
});

addEventListener("hashchange", () => {
  getSelection()?.removeAllRanges();
  refresh();
});
document.addEventListener("visibilitychange", () => {
  if (!paused && !document.hidden) refresh();
});
takeTokenFromAddress();
refresh();
