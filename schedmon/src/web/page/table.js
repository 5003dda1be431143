// Lists that the daemon sorts and pages. Their order and page are in the address.

/** @import {Child} from "./dom.js" */
/** @import {Page} from "./shapes.js" */
import { around, h } from "./dom.js";
import { counted } from "./format.js";
import { changed, chosen, chosenNumber } from "./place.js";

/**
 * @template Item
 * @typedef {object} Column
 * @property {string} title
 * @property {string} [sort] The API's name for its order.
 * @property {string} [kind] Its classes: `number`, and `wide` if a phone shows it only in an open row.
 * @property {string} [help]
 * @property {(item: Item) => Child} cell
 */

const ROWS = 25;

/**
 * The API's parameters for the table that the address asks for.
 * @param {Omit<Column<never>, "cell">[]} columns
 */
export function tableQuery(columns) {
  const sort = columns.find(({ sort }) => sort === chosen("sort"))?.sort ?? "waiting";
  const usual = ["name", "tid"].includes(sort) ? "asc" : "desc";
  const order = ["asc", "desc"].find((order) => order === chosen("order")) ?? usual;
  return { sort, order, offset: chosenNumber("offset"), limit: ROWS };
}

/**
 * One page of a table. Its headings and its pager are links.
 *
 * @template Item
 * @param {Column<Item>[]} columns
 * @param {Page<Item>} page
 * @param {string} noun
 * @param {(item: Item) => {key: string, isQuiet: boolean}} describe
 */
export function table(columns, page, noun, describe) {
  const row = (/** @type {Item} */ item) => {
    const { key, isQuiet } = describe(item);
    const opener = { type: "button", "aria-expanded": "false", "aria-label": "More columns" };
    return h(
      "tr",
      { "data-key": key, class: isQuiet ? "quiet" : null },
      ...columns.map(({ title, kind, cell }) =>
        h("td", { class: kind ?? null, "data-title": title }, cell(item)),
      ),
      h("td", { class: "opener" }, h("button", opener)),
    );
  };
  const headings = columns.map((column) => heading(column, tableQuery(columns)));
  return [
    h(
      "table",
      { class: "rows" },
      h("thead", {}, h("tr", {}, ...headings)),
      h("tbody", {}, ...page.items.map(row)),
    ),
    pager(page, noun, "offset", ROWS),
  ];
}

/**
 * @param {Omit<Column<never>, "cell">} column
 * @param {{sort: string, order: string}} current
 */
function heading({ title, sort, kind, help }, current) {
  const attributes = { scope: "col", class: kind ?? null, title: help ?? null };
  if (!sort) return h("th", attributes, title);
  const isSorted = sort === current.sort;
  const reverse = current.order === "asc" ? "desc" : "asc";
  const link = h("a", { href: changed({ sort, order: isSorted ? reverse : null, offset: null }) });
  link.append(title);
  return h("th", { ...attributes, "aria-sort": isSorted ? `${current.order}ending` : null }, link);
}

/**
 * @param {Page<unknown>} page
 * @param {string} noun
 * @param {string} choice The offset's name in the address.
 * @param {number} size
 */
export function pager({ total, offset, items }, noun, choice, size) {
  const step = (/** @type {string} */ text, /** @type {number} */ to) =>
    h("a", { href: changed({ [choice]: to > 0 ? String(to) : null }), "data-key": text }, text);
  const range =
    items.length && items.length < total ? `${offset + 1}–${offset + items.length} of ` : "";
  return h(
    "p",
    { class: "pager" },
    h("span", {}, range + counted(total, noun)),
    offset > 0 && step("Previous", Math.min(offset, total) - size),
    offset + size < total && step("Next", offset + size),
  );
}

addEventListener("click", (event) => {
  // A new page starts at its top, for the eye and for the keyboard.
  const list = around(event, ".pager a")?.closest("section");
  list?.scrollIntoView();
  list?.querySelector("h2")?.focus({ preventScroll: true });

  const opener = around(event, ".rows tr")?.querySelector("button");
  if (opener && !around(event, "a")) opener.ariaExpanded = String(opener.ariaExpanded !== "true");
});
