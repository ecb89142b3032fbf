// The unsaved contents of a form. Input is stored as text and parsed only when it is read, so a re-render, an
// error or a concurrent change on the host never alters it.

import { FieldError, formatFieldValue, parseFieldText } from "./fields.js";

/** @import { Field } from "./fields.js" */

let lastDraftId = 0;

export class Draft {
  id = `form-${++lastDraftId}`;
  /** @type {Map<string, string>} The text of each edited field, by field path. */
  texts = new Map();
  /** @type {Map<string, string>} Validation messages, by field path. */
  errors = new Map();
  /** @type {Set<string>} The keys of the stored secrets that the next save erases. */
  erasedSecrets = new Set();
  /** @type {Map<string, string>} A snapshot of `texts` from the last validation. */
  #submittedTexts = new Map();

  get isDirty() {
    return this.texts.size + this.erasedSecrets.size > 0;
  }

  discardEdits() {
    for (const collection of [this.texts, this.errors, this.erasedSecrets]) collection.clear();
  }

  /** Discards the edits that were submitted, and retains those made while the request was pending. */
  discardSubmittedEdits() {
    for (const [path, text] of this.#submittedTexts)
      if (this.texts.get(path) === text) this.texts.delete(path);
    this.erasedSecrets.clear();
  }

  /**
   * Replaces all edits with `values`.
   * @param {Field[]} fields
   * @param {Record<string, unknown>} values
   * @param {string} [parentPath]
   */
  setValues(fields, values, parentPath = "") {
    if (!parentPath) this.discardEdits();
    for (const field of fields.filter(({ key }) => Object.hasOwn(values, key))) {
      const [path, value] = [getFieldPath(field, parentPath), values[field.key]];
      if (field.fields) this.setValues(field.fields, Object(value), path);
      else if (value !== null) this.texts.set(path, formatFieldValue(field, value));
    }
  }

  /**
   * Returns the values of the valid fields, and the validation messages of the invalid fields.
   * @param {Field[]} fields
   * @param {string} [parentPath]
   * @param {Map<string, string>} [errors]
   * @returns {{ values: Record<string, unknown>, errors: Map<string, string> }}
   */
  parseFields(fields, parentPath = "", errors = new Map()) {
    const entries = fields.map((field) => {
      const path = getFieldPath(field, parentPath);
      if (field.fields) {
        const isUsed =
          field.required || [...this.texts].some(([key, text]) => text && key.startsWith(`${path}/`));
        return [field.key, isUsed ? this.parseFields(field.fields, path, errors).values : undefined];
      }
      try {
        return [field.key, parseFieldText(field, this.texts.get(path) ?? "")];
      } catch (error) {
        if (!(error instanceof FieldError)) throw error;
        errors.set(path, error.message);
        return [field.key, undefined];
      }
    });
    return { values: Object.fromEntries(entries.filter(([, value]) => value !== undefined)), errors };
  }

  /**
   * Returns the values of `fields`. If any is invalid, sets `errors`, focuses the first and returns null.
   * @param {Field[]} fields
   */
  validateFields(fields) {
    const { values, errors } = this.parseFields(fields);
    this.errors = errors;
    this.#submittedTexts = new Map(this.texts);
    const [firstErrorPath] = errors.keys();
    if (!firstErrorPath) return values;
    document.getElementById(this.id + firstErrorPath)?.focus();
    return null;
  }

  /**
   * Like `validateFields`, but for the edited fields only. An emptied field or an erased secret has the value null.
   * @param {Field[]} fields
   * @returns {Record<string, unknown> | null}
   */
  validateChanges(fields) {
    const editedFields = fields.filter((field) => {
      const text = this.texts.get(getFieldPath(field));
      return field.secret ? text || this.erasedSecrets.has(field.key) : text !== undefined;
    });
    const values = this.validateFields(editedFields);
    return values && { ...Object.fromEntries(editedFields.map(({ key }) => [key, null])), ...values };
  }
}

/**
 * @param {Field} field
 * @param {string} [parentPath]
 */
export function getFieldPath({ key }, parentPath = "") {
  return `${parentPath}/${encodeURIComponent(key)}`;
}
