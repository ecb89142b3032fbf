// Converts input schemas, settings schemas and Bot configuration declarations to `Field` lists, and converts
// between a field's text and its value.

import { getLocalizedText, selectByLanguage, t } from "../core/i18n.js";
import { containsInexactNumber, isDecimalNumber, isExactNumber, parseJson } from "../core/json.js";

/** @import { BotField, Schema } from "../types.js" */

/**
 * @typedef {object} Field
 * @property {string} key
 * @property {string} label
 * @property {"text" | "long" | "number" | "integer" | "toggle" | "choice" | "lines" | "json" | "group"} kind
 * @property {string} [description]
 * @property {string} [placeholder]
 * @property {boolean} [required]
 * @property {boolean} [secret]
 * @property {boolean} [isTrimmed] Whether surrounding whitespace is removed from the text.
 * @property {number} [min] The inclusive minimum of a number.
 * @property {number} [max]
 * @property {{ value: unknown, label: string }[]} [options] Set if `kind` is `choice`.
 * @property {Field[]} [fields] Set if `kind` is `group`.
 */

const LONG_TEXT_CHARS = 1000;

export class FieldError extends Error {}

/**
 * Returns the fields for an operation's input schema.
 * @param {Schema} schema
 * @param {boolean} [secret]
 * @returns {Field[]}
 */
export function getInputFields(schema, secret = false) {
  const required = Array.isArray(schema.required) ? schema.required : [];
  return Object.entries(schema.properties ?? {}).map(([key, propertySchema]) => {
    const node = unwrapNullable(Object(propertySchema));
    const field = { ...createField(key, node), required: required.includes(key) };
    field.secret ||= secret;
    if (node.type === "object" && Object.keys(node.properties ?? {}).length > 0) {
      return { ...field, kind: "group", fields: getInputFields(node, field.secret) };
    }
    // A boolean is rendered as a select, because a toggle cannot represent an omitted value.
    return field.kind === "toggle" ? { ...field, kind: "choice", options: getBooleanOptions() } : field;
  });
}

/**
 * Returns the fields for a page plugin's settings schema.
 * @param {Schema} [schema]
 * @returns {Field[]}
 */
export function getSettingFields(schema) {
  return Object.entries(schema?.properties ?? {}).map(([key, node]) => {
    const field = createField(key, node);
    const localizedText = getLocalizedText({
      name: field.label,
      description: field.description,
      locales: node["x-locales"],
    });
    const options = field.options?.map(({ value, label }) => ({
      value,
      label: getEnumLabel(node["x-enumLabels"] ?? {}, label),
    }));
    return { ...field, label: localizedText.name, description: localizedText.description, options };
  });
}

/**
 * Returns the fields for a session plugin's configuration declarations.
 * @param {BotField[]} config
 * @returns {Field[]}
 */
export function getBotFields(config) {
  /** @type {Record<BotField["type"], Field["kind"]>} */
  const kinds = {
    string: "text",
    text: "long",
    number: "number",
    integer: "integer",
    boolean: "toggle",
    select: "choice",
  };
  return config.map(({ type, ...field }) => ({ ...field, kind: kinds[type] }));
}

/**
 * @param {string} key
 * @param {Schema} node
 * @returns {Field}
 */
function createField(key, node) {
  return {
    key,
    label: String(node.title || key),
    kind: getFieldKind(node),
    description: String(node.description ?? ""),
    placeholder: node.default == null ? "" : toPlainText(node.default),
    secret: node["x-sensitive"] === true,
    // A bound that a double cannot represent is checked by the host only.
    min: typeof node.minimum === "number" ? node.minimum : undefined,
    max: typeof node.maximum === "number" ? node.maximum : undefined,
    options: Array.isArray(node.enum)
      ? node.enum.map((value) => ({ value, label: toPlainText(value) }))
      : undefined,
  };
}

/**
 * @param {Schema} node
 * @returns {Field["kind"]}
 */
function getFieldKind(node) {
  if (Array.isArray(node.enum)) return "choice";
  if (node.type === "string") return node.maxLength > LONG_TEXT_CHARS ? "long" : "text";
  if (node.type === "number" || node.type === "integer") return node.type;
  if (node.type === "boolean") return "toggle";
  return node.type === "array" && node.items?.type === "string" ? "lines" : "json";
}

/**
 * Reduces the union of a type and null to that type. An empty field is omitted from the input instead.
 * @param {Schema} node
 */
function unwrapNullable(node) {
  const branches = Array.isArray(node.type) ? node.type.map((type) => ({ type })) : node.anyOf;
  const nonNullBranches = Array.isArray(branches) ? branches.filter((branch) => branch?.type !== "null") : [];
  return nonNullBranches.length === 1 ? { ...node, ...nonNullBranches[0] } : node;
}

/**
 * Returns the label for `value`. `table` can be keyed by value and then language, or in the reverse order.
 * @param {Record<string, any>} table
 * @param {string} value
 */
function getEnumLabel(table, value) {
  const labels = [table[value], selectByLanguage(Object(table[value])), selectByLanguage(table)?.[value]];
  return labels.find((label) => typeof label === "string") ?? value;
}

function getBooleanOptions() {
  return [
    { value: true, label: t("Yes") },
    { value: false, label: t("No") },
  ];
}

/** @param {unknown} value */
export function toPlainText(value) {
  return typeof value === "string" ? value : JSON.stringify(value);
}

/**
 * @param {Field} field
 * @param {unknown} value
 */
export function formatFieldValue({ kind }, value) {
  if (value === undefined) return "";
  if (kind === "lines" && Array.isArray(value)) return value.join("\n");
  return kind === "text" || kind === "long" ? toPlainText(value) : JSON.stringify(value);
}

/**
 * Returns the value of `text`, or undefined if it is empty. Throws `FieldError` if it is invalid.
 * @param {Field} field
 * @param {string} text
 * @returns {unknown}
 */
export function parseFieldText(field, text) {
  const isText = field.kind === "text" || field.kind === "long";
  if (!(isText && !field.isTrimmed ? text : text.trim())) {
    if (field.required) throw new FieldError(t("This field is required."));
    return undefined;
  }
  if (isText) return field.isTrimmed ? text.trim() : text;
  if (field.kind === "lines") return text.split("\n").filter((line) => line.trim());
  if (field.kind === "number" || field.kind === "integer") return parseNumber(field, text);
  const value = parseJsonText(text);
  if (containsInexactNumber(value)) throw createPrecisionError();
  return value;
}

/** @param {string} text */
function parseJsonText(text) {
  try {
    return parseJson(text);
  } catch {
    throw new FieldError(t("The field value is not valid JSON."));
  }
}

function createPrecisionError() {
  return new FieldError(t("JavaScript would round this number, so it cannot be sent."));
}

/**
 * @param {Field} field
 * @param {string} text
 */
function parseNumber({ kind, min = -Infinity, max = Infinity }, text) {
  // NFKC converts the full-width digits of Chinese input methods.
  const decimalText = text.normalize("NFKC").trim();
  if (!isDecimalNumber(decimalText)) throw new FieldError(t("The field value must be a number."));
  if (!isExactNumber(decimalText)) throw createPrecisionError();
  const value = Number(decimalText);
  if (kind === "integer" && !Number.isInteger(value)) {
    throw new FieldError(t("The field value must be an integer."));
  }
  if (value < min) throw new FieldError(t("The field value must be at least {min}.", { min }));
  if (value > max) throw new FieldError(t("The field value must be at most {max}.", { max }));
  return value;
}
