// The daemon's API, and the shapes of its answers.

import { currentToken, forgetToken, keepToken } from "./token.js";

/**
 * @typedef {"running" | "woken" | "preempted" | "throttled" | "sleeping" | "blocked" | "iowait" | "other"} State
 * @typedef {Record<State, number>} ByState
 * @typedef {{count: number, total: number, p50: number | null, p99: number | null, buckets?: number[]}} Intervals
 * @typedef {{name: string, place: string, labels: Record<string, string>}} Named
 * @typedef {{cause: string, group: Named | null, seconds: number, share: number}} Culprit
 * @typedef {{kind: string, text: string, remedy: string | null, rank: number | null}} Finding
 * @typedef {{cgroup: string, limit_cpus: number, period_seconds: number, enough_cpus: number | null, at_least: boolean}} Quota
 * @typedef {Named & {id: number, seconds: number, finding: Finding}} Troubled
 * @typedef {{total: number, count: number, longest: number, when: string | null}} Ledger
 * @typedef {{start: string, seconds: number, time: ByState, runqueue: Intervals}} Step
 * @typedef {{function: string | null, offset: number, module: string | null}} Frame
 */

/**
 * @typedef {object} Numbers
 * @property {number} id
 * @property {Finding} finding
 * @property {number} seconds
 * @property {ByState} time
 * @property {Record<string, number>} running_lost
 * @property {Partial<Record<State, Record<string, number>>>} reasons
 * @property {ByState} threads
 * @property {Intervals} runqueue
 * @property {Culprit[]} culprits
 * @property {Quota | null} quota
 * @property {Record<State, Intervals | null>} [histograms]
 * @typedef {Named & Numbers} Group
 */

/**
 * @typedef {object} Task
 * @property {number} tid
 * @property {string} name
 * @property {State} state
 * @property {string | null} reason
 * @property {number} open
 * @property {Record<State, Ledger>} states
 */

/**
 * @typedef {object} Wait
 * @property {string} start
 * @property {number} tid
 * @property {string} name
 * @property {State} state
 * @property {string} [reason]
 * @property {number} duration_seconds
 * @property {boolean} open
 * @property {boolean} lower_bound
 * @property {Frame[]} [kernel_stack]
 * @property {{name?: string, tid?: number, handler?: string, kernel_stack?: Frame[]}} [waker]
 * @property {{cause: string, seconds: number, process?: string, pod?: string, cgroup?: string}[]} [culprits]
 */

/**
 * @typedef {object} Status
 * @property {string} version
 * @property {string} hostname
 * @property {number | null} cpus
 * @property {{seconds: number} | null} history
 * @property {number[]} bucket_bounds
 */

/**
 * @template Item
 * @typedef {{at: string, total: number, offset: number, items: Item[]}} Page
 */

/** @typedef {{status: Status, findings: Page<Troubled> & {seconds: number}, groups: Page<Group>, tasks: Page<Task>, waits: Page<Wait>, history: Page<Step>}} Routes */

const TIMEOUT_MILLIS = 15_000;

/** The daemon answered, and said no. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} reason
   */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/** The daemon wants its token, and this browser does not have it. */
export class SignedOut extends Error {
  /** @param {boolean} wrongToken Whether a token was sent. */
  constructor(wrongToken) {
    super("signed out");
    this.wrongToken = wrongToken;
  }
}

/**
 * @template {keyof Routes} Route
 * @param {Route} route
 * @param {Record<string, string | number | null>} parameters Those that are null are left out.
 * @returns {Promise<Routes[Route]>}
 */
export async function get(route, parameters = {}) {
  // The page's own address may hold a user and a password, which `fetch` refuses.
  const url = new URL(`api/v1/${route}`, location.origin + location.pathname);
  for (const [name, value] of Object.entries(parameters)) {
    if (value !== null) url.searchParams.set(name, String(value));
  }
  const token = currentToken();
  const response = await fetch(url, {
    headers: token ? { "Schedmon-Token": token } : {},
    // A browser would take that header along to wherever a proxy redirects it.
    redirect: "error",
    signal: AbortSignal.timeout(TIMEOUT_MILLIS),
  });
  if (response.status === 401 && response.headers.get("WWW-Authenticate")?.startsWith("Bearer")) {
    forgetToken(token);
    // An older token may be stored, or another tab may have signed in meanwhile.
    if (currentToken()) return get(route, parameters);
    throw new SignedOut(Boolean(token));
  }
  if (response.ok && token) keepToken(token);
  const answer = await response.json();
  if (!response.ok) throw new Refusal(response.status, answer.error);
  return answer;
}
