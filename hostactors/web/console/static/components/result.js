// Renders an operation's JSON result: an array as a table, and an object as a list of properties.

import { h } from "../core/dom.js";
import { formatJson } from "../core/format.js";
import { t } from "../core/i18n.js";
import { isContainer, isJsonObject } from "../core/json.js";
import { isHttpUrl, renderExternalLink } from "../ui/controls.js";
import { toPlainText } from "../ui/fields.js";
import { renderCardBody, renderCodeBlock, renderDefinitionList, renderEmptyState } from "../ui/layout.js";

/** @import { Child } from "../core/dom.js" */
/** @typedef {Record<string, unknown>} Item */
/** @typedef {(item: Item) => Child[]} ItemActionRenderer Renders the action buttons of an item. */

/** Metadata keys that every content item has, and that are not displayed. */
const HIDDEN_KEYS = ["pluginId", "capabilities"];
const TITLE_KEYS = ["title", "name"];
const COLUMNS_MAX = 24;
const LONG_TEXT_CHARS = 300;

/**
 * @param {unknown} data
 * @param {ItemActionRenderer} renderItemActions
 */
export function renderResult(data, renderItemActions) {
  if (Array.isArray(data)) return renderItemTable(data, renderItemActions);
  if (!isJsonObject(data)) return renderCardBody(renderValue(data));

  const { items, ...itemsMetadata } = data;
  if (Array.isArray(items))
    return [renderItemTable(items, renderItemActions), renderTableFooter(itemsMetadata)];
  const { columns, rows, ...rowsMetadata } = data;
  if (Array.isArray(columns) && Array.isArray(rows) && rows.every(Array.isArray)) {
    return [
      renderTable(
        columns.map(formatInline),
        rows.map((cells) => cells.map((value) => renderCell(value))),
      ),
      renderTableFooter(rowsMetadata),
    ];
  }
  if (Object.keys(data).length === 0)
    return renderCardBody(h("p.muted", {}, t("The call returned no data.")));
  const buttons = renderItemActions(data);
  return renderCardBody(renderProperties(data), buttons.length > 0 && h("div.actions", {}, buttons));
}

/**
 * @param {unknown[]} list
 * @param {ItemActionRenderer} renderItemActions
 */
function renderItemTable(list, renderItemActions) {
  if (list.length === 0) return renderEmptyState("search", t("No items"));
  const items = list.map((value) => new Map(Object.entries(isJsonObject(value) ? value : { value })));
  const keys = new Set(items.flatMap((item) => [...item.keys()]));
  const titleKey = TITLE_KEYS.find((name) => keys.has(name));
  const hiddenKeys = [...HIDDEN_KEYS, ...(titleKey ? [titleKey, "pageUrl"] : [])];
  const visibleKeys = [...keys].filter((key) => !hiddenKeys.includes(key)).slice(0, COLUMNS_MAX);
  // If there is a title column, `kind` and `id` are sorted last.
  const getColumnRank = (/** @type {string} */ key) => (titleKey ? ["kind", "id"].indexOf(key) : 0);
  const columnKeys = visibleKeys.toSorted(
    (leftKey, rightKey) => getColumnRank(leftKey) - getColumnRank(rightKey),
  );
  const buttons = list.map((value) => (isJsonObject(value) ? renderItemActions(value) : []));
  const hasButtons = buttons.some((value) => value.length > 0);

  const rowCells = items.map((item, index) => [
    titleKey &&
      h(
        "td.name",
        {},
        h(
          "div.clamp",
          { title: formatInline(item.get(titleKey)) },
          renderExternalLink(formatInline(item.get("pageUrl")), formatInline(item.get(titleKey))),
        ),
      ),
    columnKeys.map((key) => renderCell(item.get(key))),
    hasButtons && h("td.sticky", {}, h("div.actions", {}, buttons[index])),
  ]);
  return renderTable([...(titleKey ? [titleKey] : []), ...columnKeys], rowCells, hasButtons);
}

/**
 * @param {string[]} columns
 * @param {Child[]} rowCells
 * @param {boolean} [hasButtons]
 */
function renderTable(columns, rowCells, hasButtons) {
  const header = [
    columns.map((name) => h("th", { scope: "col" }, name)),
    hasButtons && h("th.sticky", { scope: "col" }, h("span.visually-hidden", {}, t("Actions"))),
  ];
  return h(
    "div.scroll-container",
    { tabindex: 0, role: "group", "aria-label": t("Result") },
    h(
      "table.result",
      {},
      h("thead", {}, h("tr", {}, header)),
      h(
        "tbody",
        {},
        rowCells.map((cells) => h("tr", {}, cells)),
      ),
    ),
  );
}

/** @param {unknown} data */
function renderCell(data) {
  const text = formatInline(data);
  const isLong = text.length > 28;
  return h(
    "td",
    { class: isLong ? "wide" : "short" },
    h("div.clamp", { title: isLong && text }, renderExternalLink(text)),
  );
}

/** @param {Item} data */
function renderTableFooter(data) {
  return Object.keys(data).length > 0 && h("div.body.table-footer", {}, renderProperties(data));
}

/** @param {Item} data */
export function renderProperties(data) {
  const entries = Object.entries(data).filter(([name]) => !HIDDEN_KEYS.includes(name));
  const longTexts = entries.filter(([, value]) => isLongText(value));
  return [
    renderDefinitionList(
      entries.filter(([, value]) => !isLongText(value)).map(([name, value]) => [name, renderValue(value)]),
    ),
    longTexts.map(([name, text]) => h("figure", {}, h("figcaption", {}, name), renderValue(text))),
  ];
}

/** @param {unknown} data */
function renderValue(data) {
  if (isLongText(data)) return renderCodeBlock(String(data), { class: "tall" });
  return isFlat(data) ? renderExternalLink(formatInline(data)) : renderCodeBlock(formatJson(data));
}

/**
 * @param {unknown} data
 * @returns {string}
 */
function formatInline(data) {
  if (!isFlat(data)) return JSON.stringify(data);
  return [data]
    .flat()
    .map((value) => toPlainText(value ?? ""))
    .join(", ");
}

/** @param {unknown} data */
function isFlat(data) {
  return (Array.isArray(data) ? data : [data]).every((value) => !isContainer(value));
}

/** @param {unknown} data */
function isLongText(data) {
  if (typeof data !== "string") return false;
  return data.includes("\n") || (data.length > LONG_TEXT_CHARS && !isHttpUrl(data));
}
