// The token that this browser signs in with.
//
// It is kept in `localStorage`, which belongs to one scheme, host and port. A cookie would not do,
// as a browser sends it to every port of the host.

/** A proxy may serve several daemons under one origin, each at a path of its own. */
const KEY = `schedmon-token:${location.pathname}`;

/**
 * A token from the address or the form. It is stored only once the daemon has accepted it, so an
 * outdated link does not sign the browser out.
 * @type {string | null}
 */
let offered = null;

/** Null where the browser's settings forbid storage. A sign-in then lasts until a reload. */
const storage = (() => {
  try {
    return localStorage;
  } catch {
    return null;
  }
})();

export function currentToken() {
  return offered ?? storage?.getItem(KEY) ?? null;
}

/** @param {string} text A token, or a whole address with one in it. */
export function offerToken(text) {
  const inAddress = URL.canParse(text) ? tokenIn(new URL(text).search) : null;
  // A header cannot carry other characters, and no token has them.
  offered = (inAddress ?? text.trim()).replace(/[^!-~]/g, "?");
}

/** @param {string} token One that the daemon has accepted. */
export function keepToken(token) {
  if (token !== offered || !storage) return;
  storage.setItem(KEY, token);
  offered = null;
}

/** @param {string | null} token */
export function forgetToken(token) {
  if (token === offered) offered = null;
  if (token === storage?.getItem(KEY)) storage?.removeItem(KEY);
}

/** Offers the token of a printed address, and takes it out of the address bar and the back list. */
export function takeTokenFromAddress() {
  const token = tokenIn(location.search);
  if (token === null) return;
  offerToken(token);
  history.replaceState(null, "", `./${location.hash}`);
}

/** @param {string} query */
function tokenIn(query) {
  // A `+` that was pasted into an address is decoded as a space.
  return new URLSearchParams(query).get("token")?.replaceAll(" ", "+") ?? null;
}
