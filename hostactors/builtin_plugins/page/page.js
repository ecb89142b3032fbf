import { findBoxes } from "../lib/boxes.js";
import { withNativeBuiltins } from "../lib/builtins.js";
import { renderMarkdown, renderText } from "../lib/markdown.js";
import { collapseWhitespace, createError, truncateText, waitForDocument } from "../lib/page.js";
import {
  ARRAY_LENGTH_MAX,
  CHUNK_BYTES_MAX,
  countFittingItems,
  countJsonBytes,
  createListReader,
  createTextReader,
  paginateResult,
} from "../lib/paging.js";
import { countMissingRows, getCaption, isBusyTable, isDataTable, readTable } from "../lib/tables.js";
import { waitForContent } from "./content.js";
import { LABEL_LENGTH_MAX, listLinks, listMedia, URL_LENGTH_MAX } from "./links.js";
import { resolveFile } from "./resolve.js";

/** @typedef {import("../lib/boxes.js").Box} Box */
/** @typedef {import("../lib/paging.js").ChunkReader} ChunkReader */

const UNREAD_BYTES_MAX = 10_000;
const COLUMNS_BYTES_MAX = CHUNK_BYTES_MAX / 4;
const ROWS_BYTES_MAX = CHUNK_BYTES_MAX - COLUMNS_BYTES_MAX;
const OMITTED_CELLS =
  `Columns after the first ${ARRAY_LENGTH_MAX}, or the end of each cell that ends in an ellipsis. ` +
  "The operation text returns the whole table.";

/** Describes the content under `root` that is displayed but was not read, if any. @param {Box} root */
function listUnread(root) {
  const boxes = findBoxes(root, (box) => box.unread || countMissingRows(box) || isBusyTable(box));
  const descriptions = boxes.map((box) => {
    if (isBusyTable(box)) return "table rows that are still loading";
    if (!box.unread) return `${countMissingRows(box)} table rows that the page has not rendered`;
    return truncateText([box.unread.kind, box.unread.url].join(" ").trim(), URL_LENGTH_MAX);
  });
  const unique = [...new Set(descriptions)];
  const count = countFittingItems(unique.slice(0, ARRAY_LENGTH_MAX - 1), UNREAD_BYTES_MAX);
  if (count < unique.length) unique.splice(count, Infinity, `${unique.length - count} more`);
  return unique.length ? unique : undefined;
}

/** @param {unknown[]} items @param {Box} content */
function createItemReader(items, content) {
  const unread = listUnread(content);
  return createListReader(items, (items) => ({ items, unread }));
}

/** Returns each data table with its caption or, failing that, the preceding heading. @param {Box} content */
function findTables(content) {
  let heading = "";
  const isHeading = (/** @type {Box} */ { tag }) => /^h[1-6]$/.test(tag);
  return findBoxes(content, (box) => isHeading(box) || isDataTable(box)).flatMap((box) => {
    if (isHeading(box)) {
      heading = renderText(box);
      return [];
    }
    const caption = getCaption(box);
    return [{ box, caption: collapseWhitespace(caption ? renderText(caption) : heading, LABEL_LENGTH_MAX) }];
  });
}

/**
 * Returns `names` with `column_N` for an empty name, and `NAME_N` for a repeat in column N.
 * @param {string[]} names
 */
function makeNamesUnique(names) {
  const usedNames = new Set(names);
  return names.map((name, index) => {
    if (name && names.indexOf(name) === index) return name;
    let uniqueName = `${name || "column"}_${index + 1}`;
    while (usedNames.has(uniqueName)) uniqueName += "_";
    usedNames.add(uniqueName);
    return uniqueName;
  });
}

/**
 * Returns `cells` itself if it is within the limits of a result, otherwise a truncated copy.
 * @param {string[]} cells
 * @param {number} bytesMax
 */
function truncateRow(cells, bytesMax) {
  let row = cells.length > ARRAY_LENGTH_MAX ? cells.slice(0, ARRAY_LENGTH_MAX) : cells;
  for (let lengthMax = bytesMax; countJsonBytes(row) > bytesMax; lengthMax >>= 1) {
    row = row.map((cell) => truncateText(cell, lengthMax));
  }
  return row;
}

/** @param {Box} box */
function readTruncatedTable(box) {
  const table = readTable(box, renderText);
  const columns = truncateRow(table.columns, COLUMNS_BYTES_MAX);
  const rows = table.rows.map((cells) => truncateRow(cells, ROWS_BYTES_MAX));
  const isTruncated = columns !== table.columns || rows.some((cells, index) => cells !== table.rows[index]);
  return { columns: makeNamesUnique(columns), rows, isTruncated };
}

/** @param {Box} content */
function createTextResult(content) {
  // The browser displays a text or JSON file as one `<pre>`.
  const file = /html|xml/.test(document.contentType) ? null : document.querySelector("pre");
  const text = file?.textContent ?? renderMarkdown(content);
  const title = collapseWhitespace(document.title, LABEL_LENGTH_MAX);
  const fields = { title, pageUrl: truncateText(location.href, URL_LENGTH_MAX), unread: listUnread(content) };
  return createTextReader(text, (chunk, offset) => ({ ...fields, offset, length: text.length, text: chunk }));
}

/** @param {Box} content */
function createTablesResult(content) {
  const items = findTables(content).map(({ box, caption }, index) => {
    const { columns, rows } = readTruncatedTable(box);
    return { index, caption, rowCount: rows.length, columns };
  });
  return createItemReader(items, content);
}

/** @param {Box} content @param {{index?: number}} input @returns {ChunkReader} */
function createTableResult(content, { index = 0 }) {
  const tables = findTables(content);
  if (index >= tables.length) {
    throw createError("not_found", `The index is ${index}, but the content has ${tables.length} tables.`, {
      noEffect: true,
    });
  }
  const { box, caption } = tables[index];
  const { columns, rows, isTruncated } = readTruncatedTable(box);
  const fields = {
    caption,
    columns,
    omitted: isTruncated ? OMITTED_CELLS : undefined,
    unread: listUnread(box),
  };
  const readRows = createListReader(rows, (rows) => ({ ...fields, rows }), ROWS_BYTES_MAX);
  return (offset, limit) => ({
    ...readRows(offset, limit),
    truncated: isTruncated || countMissingRows(box) > 0 || isBusyTable(box),
  });
}

/** @type {Record<string, (content: Box, input: any) => ChunkReader>} */
const RESULT_FACTORIES = {
  text: createTextResult,
  links: (content) => createItemReader(listLinks(content), content),
  media: (content) => createItemReader(listMedia(content), content),
  tables: createTablesResult,
  table: createTableResult,
};

for (const [operationId, createResult] of Object.entries(RESULT_FACTORIES)) {
  pageApi.operations.handle(operationId, (context) =>
    paginateResult(context, async () => {
      const content = await waitForContent(context.input, context.signal);
      return withNativeBuiltins(() => createResult(content, context.input));
    }),
  );
}
pageApi.operations.handle("resolve", resolveFile);

await waitForDocument();
const reportReady = () => pageApi.operations.setState({ ready: true });
// In a tab that was open before the host attached, the site may already have replaced `navigation`.
navigation?.addEventListener?.("currententrychange", reportReady);
// A single-page application sets its title shortly after its URL.
const titleElement = document.querySelector("head > title");
if (titleElement) {
  new MutationObserver(reportReady).observe(titleElement, {
    childList: true,
    characterData: true,
    subtree: true,
  });
}
await reportReady();
