// Building and updating elements. Strings only ever become text nodes, never markup.

/** @typedef {Node | string | false | null | undefined} Child */

/** The reader sets these, so an update leaves them alone. */
const READERS_OWN = ["open", "aria-expanded"];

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
  element.append(...nodes(children));
  return element;
}

/** @param {Child[]} children */
function nodes(children) {
  return children.flatMap((child) =>
    child ? (typeof child === "string" ? new Text(child) : child) : [],
  );
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * The nearest element around an event's target that matches `selector`.
 * @param {Event} event
 * @param {string} selector
 * @returns {HTMLElement | null}
 */
export function around({ target }, selector) {
  return target instanceof Element ? target.closest(selector) : null;
}

/**
 * Makes a container's content equal to `children`, and touches only what differs. So selected text,
 * the focus and what is open all last. Elements that may change places need a `data-key`.
 *
 * The old elements stay, so listeners belong on the container. Libraries such as morphdom move
 * nodes to reorder them, and a node that is moved loses its focus and its selection.
 *
 * @param {Element} container
 * @param {Child[]} children
 */
export function fill(container, ...children) {
  const unused = [...container.childNodes];
  const wanted = nodes(children).map((fresh) => {
    const at = unused.findIndex((old) => identity(old) === identity(fresh));
    return at < 0 ? fresh : update(unused.splice(at, 1)[0], fresh);
  });
  for (const old of unused) old.remove();

  // The others move around the node that the reader is using.
  const selection = getSelection();
  const inUse = selection?.type === "Range" ? selection.anchorNode : document.activeElement;
  const pinned = wanted.find((node) => node.contains(inUse));
  /** @type {Node | null} */
  let next = null;
  for (const node of wanted.toReversed()) {
    const isPlaced = node.parentNode === container && node.nextSibling === next;
    if (node !== pinned && !isPlaced) container.insertBefore(node, next);
    next = node;
  }
}

/** @param {Node} node */
function identity(node) {
  return node instanceof Element ? `${node.tagName} ${node.getAttribute("data-key")}` : "";
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function update(old, fresh) {
  if (old instanceof Text && fresh instanceof Text) updateWords(old, fresh.data);
  if (old instanceof Element && fresh instanceof Element && !old.isEqualNode(fresh)) {
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (READERS_OWN.includes(name) || value === old.getAttribute(name)) continue;
      if (value === null) old.removeAttribute(name);
      else old.setAttribute(name, value);
    }
    fill(old, ...fresh.childNodes);
  }
  return old;
}

/**
 * A word stays selected while the numbers of its sentence change.
 * @param {Text} node
 * @param {string} text
 */
function updateWords(node, text) {
  const [before, after] = [node.data, text].map((words) => words.split(/(?= )/));
  let offset = 0;
  for (const [index, word] of after.entries()) {
    if (word !== before[index]) node.replaceData(offset, before[index]?.length ?? 0, word);
    offset += word.length;
  }
  if (node.length > offset) node.deleteData(offset, node.length);
}
