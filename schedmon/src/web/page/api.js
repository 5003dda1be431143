// Requests to the daemon's API.

/** @import {Routes} from "./shapes.js" */
import { currentToken, forgetToken, keepToken } from "./token.js";

const TIMEOUT_MILLIS = 15_000;
const SLOW_ANSWER_MILLIS = 30_000;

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

/** @typedef {Record<string, string | number | null>} Query Those that are null are left out. */

/**
 * @template {keyof Routes} Route
 * @param {Route} route
 * @param {Query} parameters
 * @returns {Promise<Routes[Route]>}
 */
export async function get(route, parameters = {}) {
  return (await request(route, parameters)).json();
}

/**
 * Null where the daemon has nothing of a group or a span.
 * @template Answer
 * @param {Promise<Answer>} answer
 */
export function unlessMissing(answer) {
  return answer.catch((error) => {
    if (error instanceof Refusal && error.status === 404) return null;
    throw error;
  });
}

/**
 * An answer over a long time, which costs much and changes little. It is reused for a while.
 * @template Answer
 */
export class SlowAnswer {
  /** @type {{key: string, at: number, answer: Answer} | undefined} */
  #last;

  /**
   * @param {string} key What is asked.
   * @param {() => Promise<Answer>} ask
   */
  async get(key, ask) {
    if (this.#last?.key !== key || Date.now() - this.#last.at > SLOW_ANSWER_MILLIS) {
      this.#last = { key, answer: await ask(), at: Date.now() };
    }
    return this.#last.answer;
  }
}

/**
 * Saves an answer as a file. A plain link could not carry the token.
 * @param {string} route
 * @param {Query} parameters
 */
export async function download(route, parameters) {
  const response = await request(route, parameters);
  const link = document.createElement("a");
  link.download =
    /filename="(.+)"/.exec(response.headers.get("Content-Disposition") ?? "")?.[1] ?? "";
  link.href = URL.createObjectURL(await response.blob());
  link.click();
  URL.revokeObjectURL(link.href);
}

/**
 * @param {string} route
 * @param {Query} parameters
 * @returns {Promise<Response>}
 */
async function request(route, parameters) {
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
    if (currentToken()) return request(route, parameters);
    throw new SignedOut(Boolean(token));
  }
  if (response.ok && token) keepToken(token);
  if (!response.ok) throw new Refusal(response.status, (await response.json()).error);
  return response;
}
