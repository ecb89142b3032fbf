// Imported adapters do not observe the host's result limits. A result that exceeds them is cached in the
// document and paginated, so the adapter runs once however many chunks are read:
//
// 1. Each chunk is the result itself, with a slice of its largest array or string in place of the whole.
// 2. If that still exceeds the limits, each chunk is a slice of the result's JSON text.
import { withNativeBuiltins } from "../../builtin_plugins/lib/builtins.js";
import {
  ARRAY_LENGTH_MAX,
  CHUNK_BYTES_MAX,
  countJsonBytes,
  createListReader,
  createTextReader,
  paginateResult,
} from "../../builtin_plugins/lib/paging.js";

/**
 * @param {string} operationId
 * @param {(input: any, reportProgress: (percent: number) => Promise<unknown>) => Promise<unknown>} runAdapter
 */
export function registerOperation(operationId, runAdapter) {
  pageApi.operations.handle(operationId, (context) =>
    paginateResult(context, async () => {
      const result = await runAdapter(context.input, (percent) => context.report(percent));
      // The round trip converts dates, drops undefined, and makes a copy that the adapter cannot mutate.
      return withNativeBuiltins(() => createResultReader(JSON.parse(stringifyJson(result)), context.limit));
    }),
  );
}

/** @param {unknown} value */
export function stringifyJson(value) {
  return withNativeBuiltins(() => JSON.stringify(value, requireJsonValue) ?? "null");
}

/**
 * Parses JSON text. A number that a double would round becomes a string of its exact digits.
 * @param {string} text
 */
export function parseExactJson(text) {
  /** @type {(key: string, value: unknown, context?: {source: string}) => unknown} */
  const preserveDigits = (_key, value, { source } = { source: "" }) => {
    if (typeof value !== "number") return value;
    const isExact = !isUnsafeInteger(value) && getDigits(source) === getDigits(String(value));
    return isExact ? value : source;
  };
  return withNativeBuiltins(() => JSON.parse(text, preserveDigits));
}

/** Returns the significant digits of a number literal. @param {string} literal */
function getDigits(literal) {
  return /[1-9](\d*[1-9])?/.exec(literal.replace(/e.*|\./gi, ""))?.[0];
}

/** Tests `value` against the range of `find_inexact_number` in the host. @param {unknown} value */
function isUnsafeInteger(value) {
  return typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER && Math.abs(value) < 1e21;
}

/** A `JSON.stringify` replacer. @param {string} key @param {unknown} value */
function requireSafeNumber(key, value) {
  if (isUnsafeInteger(value))
    throw new RangeError(`The result's "${key}" is too large to be an exact integer.`);
  return value;
}

/**
 * A replacer that refuses what would become `null` or `{}`. NaN becomes `null`, as in an adapter's own host.
 * @param {string} key @param {any} value
 */
function requireJsonValue(key, value) {
  if (value === Infinity || value === -Infinity || ["Map", "Set"].includes(value?.[Symbol.toStringTag])) {
    throw new TypeError(`The result's "${key}" is Infinity, a Map or a Set, which JSON cannot represent.`);
  }
  return value;
}

/**
 * @param {any} result
 * @param {number} limit
 * @returns {import("../../builtin_plugins/lib/paging.js").ChunkReader}
 */
function createResultReader(result, limit) {
  if (countJsonBytes(result) <= CHUNK_BYTES_MAX && hasValidArrayLengths(result, limit)) {
    return () => ({ data: result, count: 1 });
  }
  const { largest, replaceLargest } = findLargestMember(result, limit);
  const envelope = replaceLargest(null);
  const availableBytes = CHUNK_BYTES_MAX - countJsonBytes(envelope);
  // Nested arrays are validated against a limit of 1, because a later call may pass a smaller `limit`.
  if (availableBytes >= CHUNK_BYTES_MAX / 2 && hasValidArrayLengths(envelope, 1)) {
    if (typeof largest === "string") return createTextReader(largest, replaceLargest);
    /** @param {unknown} item */
    const isWithinLimits = (item) => countJsonBytes(item) < availableBytes && hasValidArrayLengths(item, 1);
    if (Array.isArray(largest) && largest.every(isWithinLimits)) {
      return createListReader(largest, replaceLargest, availableBytes);
    }
  }
  // The host validates the numbers of a result, but not those inside a string.
  const json = JSON.stringify(result, requireSafeNumber);
  return createTextReader(json, (jsonText, offset) => ({ jsonText, offset, length: json.length }));
}

/**
 * Returns whether the host accepts the arrays in `value`. One named `items` may have at most `limit`
 * elements.
 * @param {unknown} value
 * @param {number} limit
 * @returns {boolean}
 */
function hasValidArrayLengths(value, limit, name = "") {
  if (typeof value !== "object" || value === null) return true;
  if (Array.isArray(value) && value.length > (name === "items" ? limit : ARRAY_LENGTH_MAX)) return false;
  return Object.entries(value).every(([name, member]) => hasValidArrayLengths(member, limit, name));
}

/**
 * Descends through objects to the member that has an invalid array length or, failing that, the most bytes.
 * @param {any} value
 * @param {number} limit
 * @returns {{largest: unknown, replaceLargest: (replacement: unknown) => unknown}}
 */
function findLargestMember(value, limit) {
  const members = typeof value === "object" && value && !Array.isArray(value) ? Object.entries(value) : [];
  if (!members.length) return { largest: value, replaceLargest: (replacement) => replacement };

  const sizes = members.map(([name, member]) => {
    return { name, size: hasValidArrayLengths(member, limit, name) ? countJsonBytes(member) : Infinity };
  });
  const { name } = sizes.reduce((maximum, member) => (member.size > maximum.size ? member : maximum));
  const { largest, replaceLargest } = findLargestMember(value[name], limit);
  return { largest, replaceLargest: (replacement) => ({ ...value, [name]: replaceLargest(replacement) }) };
}
