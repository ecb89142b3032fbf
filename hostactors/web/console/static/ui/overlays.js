// Modal dialogs and toasts, and the form wrapper that displays a submission's error.

import { HostError, requireHostError } from "../core/api.js";
import { h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { getViewState, scheduleRender } from "../core/renderer.js";
import { TransientStatus } from "../core/status.js";
import { renderButton, renderIconButton, renderSubmitButton } from "./controls.js";
import { renderError, renderNotice } from "./layout.js";

/** @import { Child } from "../core/dom.js" */
/**
 * @typedef {object} Dialog
 * @property {string} title
 * @property {(closeDialog: () => void) => Child} renderContent
 * @property {string} [class]
 * @property {() => void} [onClose]
 */

const TOAST_TIMEOUT_MS = 5000;

/** @type {Map<number, Dialog>} */
const dialogs = new Map();
/** @type {TransientStatus<Child>} */
const toast = new TransientStatus();
let lastDialogId = 0;

/** @param {Dialog} dialog */
export function openDialog(dialog) {
  dialogs.set(++lastDialogId, dialog);
  scheduleRender();
}

export function closeDialogs() {
  for (const element of document.querySelectorAll("dialog")) element.close();
}

/**
 * Opens a dialog that contains one form. It closes when `onSubmit` resolves to anything but `false`.
 * @param {{ title: string, submitLabel: string, isDestructive?: boolean, renderContent: () => Child, onSubmit: () => Promise<unknown> }} options
 */
export function openFormDialog({ title, submitLabel, isDestructive, renderContent, onSubmit }) {
  openDialog({
    title,
    renderContent: (closeDialog) =>
      renderForm(
        `dialog ${title}`,
        async () => (await onSubmit()) === false || closeDialog(),
        renderContent(),
        h(
          "footer",
          {},
          renderButton(t("Cancel"), closeDialog),
          renderSubmitButton(submitLabel, isDestructive ? { class: "danger" } : {}),
        ),
      ),
  });
}

/**
 * Opens a confirmation dialog for an irreversible action.
 * @param {string} title
 * @param {string | (() => Child)} description The consequences of the action, or a function that renders them.
 * @param {string} submitLabel
 * @param {() => unknown} performAction
 */
export function confirmAction(title, description, submitLabel, performAction) {
  const renderContent = typeof description === "string" ? () => h("p", {}, description) : description;
  openFormDialog({
    title,
    submitLabel,
    isDestructive: true,
    renderContent,
    onSubmit: async () => performAction(),
  });
}

/**
 * @param {string} name
 * @param {string | (() => Child)} description
 * @param {() => Promise<unknown>} performRemoval
 */
export function confirmRemoval(name, description, performRemoval) {
  confirmAction(t("Remove {name}?", { name }), description, t("Remove"), performRemoval);
}

/**
 * Renders a form that displays a `HostError` from `onSubmit` above the last item of `content`.
 * @param {string} key
 * @param {() => Promise<unknown>} onSubmit
 * @param {Child[]} content
 */
export function renderForm(key, onSubmit, ...content) {
  const errorStatus = getViewState(
    `form ${key}`,
    () => /** @type {TransientStatus<HostError>} */ (new TransientStatus()),
  );
  /** @param {SubmitEvent & { target: HTMLFormElement }} event */
  async function handleSubmit({ target }) {
    try {
      await onSubmit();
    } catch (error) {
      // The user has left the form, so the error becomes a toast.
      if (!target.isConnected) throw error;
      errorStatus.value = requireHostError(error);
    }
  }
  return h(
    "form.stack",
    { key, novalidate: true, onsubmit: handleSubmit },
    content.toSpliced(-1, 0, renderError(errorStatus.value)),
  );
}

/**
 * Shows a success message for at most `TOAST_TIMEOUT_MS`.
 * @param {Child} message
 * @param {Child} [action]
 */
export function showToast(message, action) {
  const notice = renderNotice("success", message, action);
  toast.value = notice;
  setTimeout(() => {
    if (toast.value === notice) toast.value = null;
    scheduleRender();
  }, TOAST_TIMEOUT_MS);
}

/**
 * Shows `error` until the next action or navigation.
 * @param {unknown} error
 */
export function showErrorToast(error) {
  const dismissButton = renderIconButton("close", t("Dismiss"), () => (toast.value = null));
  if (error instanceof HostError) toast.value = renderError(error, dismissButton);
  else {
    reportError(error);
    toast.value = renderNotice("error", String(error), dismissButton);
  }
}

export function renderOverlays() {
  const toastRegion = h("div.toasts", { "aria-live": "polite" }, toast.value);
  // A modal dialog makes the rest of the page inert, so the toast is rendered inside the topmost one.
  const topDialogId = [...dialogs.keys()].at(-1);
  return [
    [...dialogs].map(([id, dialog]) => renderDialog(id, dialog, id === topDialogId && toastRegion)),
    !topDialogId && toastRegion,
  ];
}

/**
 * @param {number} id
 * @param {Dialog} dialog
 * @param {Child} toastRegion
 */
function renderDialog(id, { title, renderContent, onClose, ...props }, toastRegion) {
  // `close()` restores the focus to the element that opened the dialog. Removing the element would not.
  const closeDialog = () =>
    /** @type {HTMLDialogElement | null} */ (document.getElementById(`dialog-${id}`))?.close();
  return h(
    "dialog",
    {
      ...props,
      key: id,
      id: `dialog-${id}`,
      "aria-label": title,
      onMount: (element) => {
        element.showModal();
        element.querySelector(".body :is(input, textarea)")?.focus();
      },
      onclose: () => {
        dialogs.delete(id);
        onClose?.();
      },
    },
    h("header", {}, h("h2.grow", {}, title), renderIconButton("close", t("Close"), closeDialog)),
    h("div.body", {}, renderContent(closeDialog)),
    toastRegion,
  );
}
