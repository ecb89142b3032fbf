// Reads HTML, ARIA and CSS tables as a grid, following the HTML table model.
import { findBoxes, getChildBoxes, getTextContent } from "./boxes.js";
import { isCodeBlock } from "./code.js";

/** @typedef {import("./boxes.js").Box} Box */
/** @typedef {{box: Box, cells: Box[], groupEnd: number, isInHead: boolean}} Row */

const COLUMN_SPAN_MAX = 1000;
/** @type {Map<string | null, string>} The tag that is equivalent to an ARIA role or a `display` value. */
const TABLE_PARTS = new Map(
  Object.entries({
    table: "table grid treegrid inline-table",
    thead: "table-header-group",
    tbody: "rowgroup table-row-group",
    tfoot: "table-footer-group",
    tr: "row table-row",
    th: "columnheader rowheader",
    td: "cell gridcell table-cell",
    caption: "table-caption",
  }).flatMap(([tag, names]) => names.split(" ").map((name) => [name, tag])),
);

/** @param {Box} box */
function getTablePart({ element, tag, display }) {
  if (/^(table|thead|tbody|tfoot|th|tr|caption)$/.test(tag)) return tag;
  const role = element.getAttribute("role");
  return (
    TABLE_PARTS.get(role) ??
    (tag === "td" ? tag : display.includes("table") ? TABLE_PARTS.get(display) : undefined)
  );
}

/** @param {Box} box */
function isAriaTable(box) {
  return TABLE_PARTS.get(box.element.getAttribute("role")) === "table";
}

/**
 * Returns the nearest descendants of `parent` that are one of `parts`.
 * @param {Box} parent
 * @param {RegExp} parts
 * @param {Box[]} matches
 */
function findParts(parent, parts, matches = []) {
  for (const child of getChildBoxes(parent)) {
    const part = getTablePart(child) ?? "";
    if (parts.test(part)) matches.push(child);
    // An ARIA grid may wrap its header and its body in separate tables.
    else if (!/^t[dh]$/.test(part)) findParts(child, parts, matches);
  }
  return matches;
}

/**
 * Returns whether `box` is a table of data, as opposed to a page layout or a code listing.
 * @param {Box} box
 */
export function isDataTable(box) {
  if (getTablePart(box) !== "table" || box.element.matches("[role=presentation], [role=none]")) return false;
  const rows = findParts(box, /^tr$/);
  const findCells = (/** @type {Box} */ row) => findParts(row, /^t[dh]$/);
  if (!rows.length || isCodeBlock(box)) return false;
  if (isAriaTable(box) || getCaption(box)) return true;
  if (rows.some((row) => findCells(row).some((cell) => getTablePart(cell) === "th"))) return true;
  if (box.element.querySelector("table, pre, dl, h1, h2, h3")) return false;
  return rows.length > 1 && rows.some((row) => findCells(row).length > 1);
}

/** @param {Box} table */
export function getCaption(table) {
  return getChildBoxes(table).find((child) => getTablePart(child) === "caption");
}

/** Returns whether `box` is a table whose rows the page declares to be loading. @param {Box} box */
export function isBusyTable(box) {
  if (getTablePart(box) !== "table") return false;
  const { element } = box;
  return Boolean(element.closest("[aria-busy=true]") ?? element.querySelector(":scope > [aria-busy=true]"));
}

/** Returns how many rows of a virtualized grid are not in the document. @param {Box} table */
export function countMissingRows(table) {
  const declaredCount = Number(table.element.getAttribute("aria-rowcount"));
  return declaredCount > 0 ? Math.max(declaredCount - findParts(table, /^tr$/).length, 0) : 0;
}

/**
 * Returns the column names and body rows of `table`. A cell is repeated in every slot that it spans, and
 * stacked headers are joined, as in "2024 / Q1". A column without a header has an empty name.
 * @param {Box} table
 * @param {(cell: Box) => string} renderCell
 */
export function readTable(table, renderCell) {
  const rows = listRows(table);
  const placements = placeCells(rows);
  // A column in which no cell starts has no width: `colspan="100"` is a common way to span a whole row.
  const starts = [...new Set(placements.map(({ left }) => left))].sort((first, second) => first - second);
  const columnIndexes = new Map(starts.map((start, index) => [start, index]));
  const grid = rows.map(() => starts.map(() => ""));
  for (const { cell, left, right, top, bottom } of placements) {
    const text = renderCell(cell);
    for (let x = columnIndexes.get(left) ?? 0; starts[x] < right; x++) {
      for (let y = top; y < bottom; y++) grid[y][x] = text;
    }
  }

  let columnCount = 0;
  for (const line of grid) columnCount = Math.max(columnCount, line.findLastIndex(Boolean) + 1);
  const lines = grid.filter((_, y) => !rows[y].box.isHidden).map((line) => line.slice(0, columnCount));
  const headerCount = countHeaderRows(rows.filter(({ box }) => !box.isHidden));
  const columns = starts.slice(0, columnCount).map((_, x) => {
    return [...new Set(lines.slice(0, headerCount).map((line) => line[x]))].filter(Boolean).join(" / ");
  });
  return { columns, rows: lines.slice(headerCount).filter((line) => line.some(Boolean)) };
}

/**
 * Returns the rows in display order: the first header group is on top and the first footer group last.
 * @param {Box} table
 */
function listRows(table) {
  /** @type {{part: string | undefined, rows: Box[]}[]} */
  const groups = [];
  for (const child of findParts(table, /^(thead|tbody|tfoot|tr)$/)) {
    const part = getTablePart(child);
    if (part !== "tr") groups.push({ part, rows: findParts(child, /^tr$/) });
    else if (groups.at(-1)?.part === "tr") groups.at(-1)?.rows.push(child);
    else groups.push({ part, rows: [child] });
  }
  const head = groups.find(({ part }) => part === "thead");
  const foot = groups.find(({ part }) => part === "tfoot");
  /** @type {Row[]} */
  const rows = [];
  for (const group of [head, ...groups.filter((group) => group !== head && group !== foot), foot]) {
    const groupEnd = rows.length + (group?.rows.length ?? 0);
    for (const box of group?.rows ?? []) {
      rows.push({ box, cells: findParts(box, /^t[dh]$/), groupEnd, isInHead: group === head });
    }
  }
  return rows;
}

/** @param {Box} cell @param {"colspan" | "rowspan"} name */
function getSpan({ element }, name) {
  const span = parseInt(element.getAttribute(name) ?? element.getAttribute(`aria-${name}`) ?? "");
  return span >= 0 ? span : 1;
}

/**
 * Assigns each cell its slots. A row span ends with its row group, and 0 means the rest of it.
 * @param {Row[]} rows
 */
function placeCells(rows) {
  /** @type {number[]} For each column, the first row that no earlier cell covers. */
  const firstFreeRows = [];
  return rows.flatMap(({ cells, groupEnd }, top) => {
    let right = 0;
    return cells.map((cell) => {
      const declaredIndex =
        Math.min(Number(cell.element.getAttribute("aria-colindex")), COLUMN_SPAN_MAX) || 0;
      let left = Math.max(right, declaredIndex - 1);
      while (firstFreeRows[left] > top) left++;
      right = left + Math.min(getSpan(cell, "colspan") || 1, COLUMN_SPAN_MAX);
      const bottom = Math.min(top + (getSpan(cell, "rowspan") || Infinity), groupEnd);
      for (let x = left; x < right && bottom > top + 1; x++)
        firstFreeRows[x] = Math.max(firstFreeRows[x] ?? 0, bottom);
      return { cell, left, right, top, bottom };
    });
  });
}

/** @param {Row[]} rows */
function countHeaderRows(rows) {
  if (rows[0]?.isInHead) return rows.filter(({ isInHead }) => isInHead).length;
  if (!rows.length || !isHeaderRow(rows[0])) return 0;
  // Without `<thead>`, another row belongs to the header only if it subdivides a spanning cell above it.
  const hasSpan = (/** @type {Box} */ cell) => getSpan(cell, "colspan") > 1 || getSpan(cell, "rowspan") > 1;
  let count = 1;
  while (count < rows.length - 1 && rows[count - 1].cells.some(hasSpan) && isHeaderRow(rows[count])) {
    if (rows[count].cells.length === 1 && hasSpan(rows[count].cells[0])) break;
    count++;
  }
  return count;
}

/** Returns whether `row` has only column headers, apart from empty cells. @param {Row} row */
function isHeaderRow({ cells }) {
  const isHeader = (/** @type {Box} */ cell) =>
    getTablePart(cell) === "th" && !cell.element.matches("[scope^=row], [role=rowheader]");
  const isEmpty = (/** @type {Box} */ cell) =>
    !getTextContent(cell).trim() && !findBoxes(cell, ({ tag }) => tag === "img").length;
  // One leading header before empty cells labels a row that has no values.
  const hasColumnHeader = cells.slice(cells.length > 1 ? 1 : 0).some(isHeader);
  return hasColumnHeader && cells.every((cell) => isHeader(cell) || isEmpty(cell));
}
