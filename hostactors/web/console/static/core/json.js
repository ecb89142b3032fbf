// JSON parsing that never rounds a number. A number that a double cannot represent is retained as its
// source text in a `JSON.rawJSON` object, which `JSON.stringify` writes back unchanged.

const DECIMAL_PATTERN = /^[+-]?(?=\.?\d)(\d*)\.?(\d*)(?:e([+-]?\d+))?$/i;

/**
 * Parses `text`, and returns each number that would be rounded as a raw JSON object.
 * @param {string} text
 * @returns {any}
 */
export function parseJson(text) {
  return JSON.parse(text, (_, value, { source = "" } = {}) =>
    typeof value === "number" && !isExactNumber(source) ? JSON.rawJSON(source) : value,
  );
}

/**
 * Returns whether `text` is a decimal number, with an optional sign, fraction and exponent.
 * @param {string} text
 */
export function isDecimalNumber(text) {
  return DECIMAL_PATTERN.test(text);
}

/**
 * Returns whether the decimal number `text` has the same value after conversion to a double and back.
 * @param {string} text
 */
export function isExactNumber(text) {
  const roundTrip = String(Number(text));
  return roundTrip === text || normalizeDecimal(roundTrip) === normalizeDecimal(text);
}

/**
 * Returns whether `value`, a result of `parseJson`, contains a number that a double cannot represent.
 * @param {unknown} value
 * @returns {boolean}
 */
export function containsInexactNumber(value) {
  return isContainer(value) ? Object.values(value).some(containsInexactNumber) : JSON.isRawJSON(value);
}

/**
 * Returns whether `value` is a JSON array or object.
 * @param {unknown} value
 * @returns {value is object}
 */
export function isContainer(value) {
  return typeof value === "object" && value !== null && !JSON.isRawJSON(value);
}

/**
 * @param {unknown} value
 * @returns {value is Record<string, unknown>}
 */
export function isJsonObject(value) {
  return isContainer(value) && !Array.isArray(value);
}

/**
 * Compares two JSON values, ignoring the order of object keys.
 * @param {unknown} leftValue
 * @param {unknown} rightValue
 */
export function isEqualJson(leftValue, rightValue) {
  return isJsonSubset(leftValue, rightValue) && isJsonSubset(rightValue, leftValue);
}

/**
 * Returns whether every leaf of `subset` has the same value at the same path in `superset`.
 * @param {any} subset
 * @param {any} superset
 * @returns {boolean}
 */
export function isJsonSubset(subset, superset) {
  if (!isContainer(subset)) return JSON.stringify(subset) === JSON.stringify(superset);
  if (!isContainer(superset) || Array.isArray(subset) !== Array.isArray(superset)) return false;
  return Object.entries(subset).every(([key, value]) => isJsonSubset(value, Reflect.get(superset, key)));
}

/**
 * Returns the significant digits and the exponent of `text`, or null if it is not a decimal number.
 * @param {string} text
 */
function normalizeDecimal(text) {
  const match = DECIMAL_PATTERN.exec(text);
  if (!match) return null;
  const [, integerDigits, fractionDigits, exponent = "0"] = match;
  const digits = (integerDigits + fractionDigits).replace(/^0+/, "");
  if (!digits) return "0";
  return `${digits.replace(/0+$/, "")}e${Number(exponent) + digits.length - fractionDigits.length}`;
}
