// Building and replacing elements. Strings only ever become text nodes, never markup.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | null>} attributes Those that are null are left out.
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

/** @param {Child[]} children */
function present(children) {
  return /** @type {(Node | string)[]} */ (children.filter(Boolean));
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Replaces a container's content without disturbing its reader. Elements with a `data-key` keep
 * their focus and stay open, and text that is being copied holds still.
 *
 * @param {HTMLElement} container
 * @param {Child[]} children
 */
export function fill(container, ...children) {
  const selection = getSelection();
  if (selection?.type === "Range" && container.contains(selection.anchorNode)) return;
  // A click on an element that is replaced midway would be lost.
  if (container.querySelector("a:active, summary:active")) return;
  const keyed = () => [...container.querySelectorAll("[data-key]")];
  const keyOf = (/** @type {Element} */ element) => element.getAttribute("data-key");
  const focused = keyed().find((element) => element === document.activeElement);
  const opened = [...container.querySelectorAll("details[open] > summary")].map(keyOf);
  container.replaceChildren(...present(children));
  for (const element of keyed()) {
    if (opened.includes(keyOf(element))) element.parentElement?.setAttribute("open", "");
    if (focused && keyOf(element) === keyOf(focused)) {
      /** @type {HTMLElement} */ (element).focus({ preventScroll: true });
    }
  }
}
