// Paginates a value that exceeds the size limit of one result. The value is computed once and cached in the
// document, so its chunks are consistent even if the site changes, and the code that produced it never runs
// again.
import { withNativeBuiltins } from "./builtins.js";
import { createError } from "./page.js";

/** A result may have 60 KiB; the remainder is for the fields around the chunk. */
export const CHUNK_BYTES_MAX = 48_000;
/** Smaller, because text is often read by an agent with a token limit for each response. */
export const TEXT_CHUNK_BYTES_MAX = 24_000;
/** The host rejects a result that contains a longer array. */
export const ARRAY_LENGTH_MAX = 100;

/** Equal to the lifetime of a cursor in the host. */
const CACHE_TTL_MS = 15 * 60_000;
const CACHE_SIZE_MAX = 32;

/** @typedef {{data: unknown, count: number, nextOffset?: number, truncated?: boolean}} Chunk */
/** @typedef {(offset: number, limit: number) => Chunk} ChunkReader */

/** @type {Map<string, {readChunk: ChunkReader, timer: number}>} The least recently used entry is first. */
const cache = new Map();
let lastKey = 0;
const encoder = new TextEncoder();

/** @param {unknown} value */
export function countJsonBytes(value) {
  return encoder.encode(JSON.stringify(value)).length;
}

/**
 * Returns the length of the longest prefix of `items` whose JSON fits in `bytesMax`.
 * @param {unknown[]} items
 */
export function countFittingItems(items, bytesMax = CHUNK_BYTES_MAX) {
  let byteCount = 0;
  const overflowIndex = items.findIndex((item) => (byteCount += countJsonBytes(item) + 1) > bytesMax);
  return overflowIndex < 0 ? items.length : overflowIndex;
}

/**
 * Returns a reader of `text`. A chunk ends at a paragraph or line boundary if its second half has one.
 * @param {string} text
 * @param {(chunk: string, offset: number) => unknown} createData
 * @returns {ChunkReader}
 */
export function createTextReader(text, createData) {
  return (offset) => {
    let chunk = text.slice(offset, offset + TEXT_CHUNK_BYTES_MAX);
    for (let byteCount; (byteCount = countJsonBytes(chunk)) > TEXT_CHUNK_BYTES_MAX;) {
      chunk = chunk.slice(0, Math.floor((chunk.length * TEXT_CHUNK_BYTES_MAX) / byteCount));
    }
    if (offset + chunk.length === text.length) return { data: createData(chunk, offset), count: 1 };

    const separator = ["\n\n", "\n"].find((candidate) => chunk.lastIndexOf(candidate) > chunk.length / 2);
    chunk = separator
      ? chunk.slice(0, chunk.lastIndexOf(separator) + separator.length)
      : chunk.replace(/[\ud800-\udbff]$/, "");
    return { data: createData(chunk, offset), count: 1, nextOffset: offset + chunk.length };
  };
}

/**
 * @param {unknown[]} items Each must fit in `bytesMax`.
 * @param {(items: unknown[]) => unknown} createData
 * @returns {ChunkReader}
 */
export function createListReader(items, createData, bytesMax = CHUNK_BYTES_MAX) {
  return (offset, limit) => {
    const requested = items.slice(offset, offset + limit);
    const count = Math.max(countFittingItems(requested, bytesMax), Math.min(requested.length, 1));
    const nextOffset = offset + count < items.length ? offset + count : undefined;
    return { data: createData(requested.slice(0, count)), count, nextOffset };
  };
}

/**
 * Returns a handler's result: the first chunk of a new reader or, given a `cursor`, a chunk of a cached one.
 * @param {{cursor: string, limit: number}} context
 * @param {() => Promise<ChunkReader>} createReader
 */
export async function paginateResult({ cursor, limit }, createReader) {
  const [key, offset] = cursor ? cursor.split(":") : [String(++lastKey), 0];
  const readChunk = cursor ? cache.get(key)?.readChunk : await createReader();
  if (!readChunk)
    throw createError("not_found", "The cached result has expired. Repeat the call without a cursor.");

  const { nextOffset, ...result } = withNativeBuiltins(() => readChunk(Number(offset), limit));
  if (nextOffset === undefined) return result;
  evictReader(key);
  if (cache.size === CACHE_SIZE_MAX) evictReader([...cache.keys()][0]);
  cache.set(key, { readChunk, timer: setTimeout(() => evictReader(key), CACHE_TTL_MS) });
  return { ...result, hasMore: true, nextCursor: `${key}:${nextOffset}` };
}

/** @param {string} key */
function evictReader(key) {
  clearTimeout(cache.get(key)?.timer);
  cache.delete(key);
}
