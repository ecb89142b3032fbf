// A JSON encoder whose output the host can always decode, even if a site modifies the built-ins.

export const { parse: parseJson } = JSON;
const { stringify } = JSON;
const { keys, values } = Object;
const { isArray } = Array;
const { isFinite: isFiniteNumber } = Number;
const { toStringTag } = Symbol;
const { Date, TextEncoder } = globalThis;

export class DepthError extends RangeError {}

/** Returns the length of `text` in UTF-8 bytes. @param {string} text */
export function countBytes(text) {
  return new TextEncoder().encode(text).length;
}

/**
 * Like `JSON.stringify`, but replaces lone surrogates and ignores a `toJSON` on `Array.prototype` or
 * `Object.prototype`. Throws a `DepthError` past `depth`, so also for a cycle, and a `TypeError` where data
 * would be lost.
 * @param {any} value @param {number} depth
 * @returns {string}
 */
export function encodeJson(value, depth) {
  // The native encoder is several times faster, but writes a lone surrogate as an escape sequence.
  const text = isPlainJson(value, depth) ? stringify(value) : undefined;
  return text && !text.includes("\\ud") ? text : (encodeValue(value, depth) ?? "null");
}

/**
 * Returns whether `value` is nested within `depth` and contains no `toJSON`.
 * @param {any} value @param {number} depth
 */
function isPlainJson(value, depth) {
  if (isLostInJson(value)) return false;
  if (typeof value !== "object" || value === null) return typeof value !== "function";
  if (depth === 0 || "toJSON" in value) return false;
  for (const member of values(value)) if (!isPlainJson(member, depth - 1)) return false;
  return true;
}

/** @param {any} value @param {number} depth @returns {string | undefined} */
function encodeValue(value, depth) {
  // Some libraries replace `Date.prototype.toJSON` with one that adds quotes.
  if (value instanceof Date) value = Number.isNaN(value.getTime()) ? null : value.toISOString();
  if (typeof value === "object" && hasCustomToJson(value)) value = value.toJSON();
  if (isLostInJson(value)) throw new TypeError("JSON cannot represent NaN, Infinity, a Map or a Set");
  if (typeof value === "string") return stringify(value.toWellFormed());
  if (typeof value === "function") return undefined;
  if (typeof value !== "object" || value === null) return stringify(value);
  if (depth === 0) throw new DepthError("the value is circular or its nesting depth exceeds depthMax");

  let text = "";
  if (isArray(value)) {
    for (let index = 0; index < value.length; index++) {
      text += (index ? "," : "") + (encodeValue(value[index], depth - 1) ?? "null");
    }
    return `[${text}]`;
  }
  for (const key of keys(value)) {
    const member = encodeValue(value[key], depth - 1);
    if (member !== undefined) text += `${text ? "," : ""}${stringify(key.toWellFormed())}:${member}`;
  }
  return `{${text}}`;
}

/** Returns whether `JSON.stringify` would serialize `value` lossily, as `null` or `{}`. @param {any} value */
function isLostInJson(value) {
  const tag = value?.[toStringTag];
  return (typeof value === "number" && !isFiniteNumber(value)) || tag === "Map" || tag === "Set";
}

/** @param {any} value */
function hasCustomToJson(value) {
  const inheritedToJson = /** @type {any} */ (isArray(value) ? Array : Object).prototype.toJSON;
  return typeof value?.toJSON === "function" && value.toJSON !== inheritedToJson;
}
