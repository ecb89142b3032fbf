// Renders the fields of a `Draft`, and the form that saves one.

import { h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { waitForQueries } from "../core/queries.js";
import { renderButton, renderSelect, renderSubmitButton, renderToggle } from "./controls.js";
import { Draft, getFieldPath } from "./draft.js";
import { formatFieldValue } from "./fields.js";
import { openFormDialog, renderForm, showToast } from "./overlays.js";

/** @import { Child, Props } from "../core/dom.js" */
/** @import { Field } from "./fields.js" */
/**
 * @typedef {object} StoredValues
 * @property {Record<string, unknown>} [values] Displayed in the fields that have not been edited.
 * @property {string[]} [secrets] The keys of the stored secrets. The host never returns their values.
 */

/**
 * Opens a dialog with `fields`, and passes their validated values to `onSubmit`.
 * @param {object} options
 * @param {string} options.title
 * @param {string} options.submitLabel
 * @param {string} [options.description]
 * @param {Field[]} options.fields
 * @param {Record<string, unknown>} [options.initialValues]
 * @param {(values: Record<string, any>) => Promise<unknown>} options.onSubmit
 */
export function openFieldsDialog({ title, submitLabel, description, fields, initialValues = {}, onSubmit }) {
  const draft = new Draft();
  draft.setValues(fields, initialValues);
  openFormDialog({
    title,
    submitLabel,
    renderContent: () => [description && h("p.muted", {}, description), renderFields(draft, fields)],
    async onSubmit() {
      const values = draft.validateFields(fields);
      return values ? onSubmit(values) : false;
    },
  });
}

/**
 * Renders a form that passes the edited fields of `draft` to `saveChanges`.
 * @param {Draft} draft
 * @param {Field[]} fields
 * @param {StoredValues} stored
 * @param {(changes: Record<string, unknown>) => Promise<unknown>} saveChanges
 */
export function renderSettingsForm(draft, fields, stored, saveChanges) {
  async function submitChanges() {
    const changes = draft.validateChanges(fields);
    if (!changes) return;
    await saveChanges(changes);
    await finishSaving(draft);
  }
  return renderForm(
    draft.id,
    submitChanges,
    renderFields(draft, fields, stored),
    h(
      "div.actions",
      {},
      renderSubmitButton(t("Save"), { disabled: !draft.isDirty }),
      renderDiscardButton(draft),
    ),
  );
}

/**
 * Discards the submitted edits after the stored values have been refetched, so stale values never render.
 * @param {Draft} draft
 */
export async function finishSaving(draft) {
  await waitForQueries();
  draft.discardSubmittedEdits();
  if (!draft.isDirty) showToast(t("Saved."));
}

/** @param {Draft} draft */
export function renderDiscardButton(draft) {
  return draft.isDirty && renderButton(t("Discard changes"), () => draft.discardEdits(), { class: "ghost" });
}

/**
 * @param {Draft} draft
 * @param {Field[]} fields
 * @param {StoredValues & { parentPath?: string }} [options]
 * @returns {Child}
 */
export function renderFields(draft, fields, { values = {}, secrets = [], parentPath = "" } = {}) {
  return fields.map((field) => {
    const path = getFieldPath(field, parentPath);
    if (field.fields) {
      const members = renderFields(draft, field.fields, { parentPath: path });
      return h("fieldset.stack", { key: path }, h("legend", {}, field.label), members);
    }
    const [id, error] = [draft.id + path, draft.errors.get(path)];
    const storedValue = Object.hasOwn(values, field.key) ? values[field.key] : undefined;
    const isStoredSecret = secrets.includes(field.key);
    const props = {
      id,
      "aria-required": field.required,
      "aria-invalid": Boolean(error),
      "aria-describedby": `${id}-note`,
    };
    const displayedField = isStoredSecret
      ? { ...field, placeholder: getSecretPlaceholder(draft, field) }
      : field;
    const text = draft.texts.get(path) ?? formatFieldValue(field, storedValue);
    const control = renderControl(displayedField, text, props, (newText) => {
      draft.texts.set(path, newText);
      draft.errors.delete(path);
      draft.erasedSecrets.delete(field.key);
    });
    return h(
      "div.field",
      { key: path, class: field.kind },
      h("label", { for: id, class: field.required && "required" }, field.label),
      isStoredSecret ? h("div.inline", {}, control, renderEraseButton(draft, field)) : control,
      h("p.note", { id: `${id}-note`, class: error && "error" }, error ?? getFieldHint(field)),
    );
  });
}

/**
 * @param {Field} field
 * @param {string} text
 * @param {Props} props
 * @param {(text: string) => void} onEdit
 */
function renderControl(field, text, props, onEdit) {
  const { kind, label, placeholder, options = [] } = field;
  if (kind === "toggle") return renderToggle(label, text === "true", (isOn) => onEdit(String(isOn)), props);
  if (kind === "choice") {
    const choices = new Map([["", field.required ? t("Choose…") : t("Default")]]);
    for (const option of options) choices.set(JSON.stringify(option.value), option.label);
    // A prefilled value that is not in the enum would otherwise be submitted without being displayed.
    if (!choices.has(text)) choices.set(text, text);
    return renderSelect([...choices], text, onEdit, props);
  }
  /** @type {Props} */
  const textProps = {
    ...props,
    placeholder,
    value: text,
    autocomplete: "off",
    // Some browsers send the text to a remote spell-checking service.
    spellcheck: "false",
    oninput: (event) => onEdit(event.target.value),
  };
  // An `input` element would strip the line breaks of a prefilled value.
  if (kind === "long" || kind === "lines" || kind === "json" || text.includes("\n")) {
    return h("textarea", {
      ...textProps,
      rows: 2,
      class: field.secret && "masked",
      onkeydown: submitOnControlEnter,
    });
  }
  if (field.secret && kind === "text")
    return h("input", { ...textProps, type: "password", autocomplete: "new-password" });
  return h("input", { ...textProps, inputmode: kind === "text" ? null : "decimal" });
}

/** @param {KeyboardEvent & { target: HTMLTextAreaElement }} event */
function submitOnControlEnter({ key, ctrlKey, metaKey, target }) {
  if (key !== "Enter" || !(ctrlKey || metaKey)) return;
  // Unlike `requestSubmit`, `click` does nothing while the submit button is disabled.
  /** @type {HTMLElement | null | undefined} */ (target.form?.querySelector("[type=submit]"))?.click();
}

/** @param {Field} field */
function getFieldHint({ kind, description }) {
  const formatHint = kind === "lines" ? t("One value per line") : kind === "json" && "JSON";
  return [description, formatHint].filter(Boolean).join(" · ");
}

/**
 * @param {Draft} draft
 * @param {Field} field
 */
function getSecretPlaceholder(draft, { key }) {
  return draft.erasedSecrets.has(key) ? t("Will be erased when you save") : t("Saved. Type to replace it.");
}

/**
 * @param {Draft} draft
 * @param {Field} field
 */
function renderEraseButton(draft, field) {
  if (draft.erasedSecrets.has(field.key)) {
    return renderButton(t("Keep"), () => draft.erasedSecrets.delete(field.key), { key: "erase" });
  }
  const markErased = () => {
    draft.erasedSecrets.add(field.key);
    draft.texts.delete(getFieldPath(field));
  };
  return renderButton(t("Erase"), markErased, { key: "erase" });
}
