// Renders an `OperationForm`: its fields, its shell command and its result, in a view or in a dialog.

import { sendRequest } from "../core/api.js";
import { findPlugin, getOperationName } from "../core/catalog.js";
import { h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { watchQuery } from "../core/queries.js";
import { buildHref, updateQuery } from "../core/router.js";
import { renderButton, renderPager, renderSubmitButton } from "../ui/controls.js";
import { getInputFields, toPlainText } from "../ui/fields.js";
import { renderFields } from "../ui/form.js";
import { renderCopyableText, renderNotice, renderQueryResult } from "../ui/layout.js";
import { confirmAction, openDialog, renderForm } from "../ui/overlays.js";
import { renderExecutionCards } from "./execution.js";
import { DEFAULT_LIMIT, LIMIT_FIELD, getOperationForm } from "./operation-form.js";
import { buildCallCommand } from "./shell-command.js";
import { resolveTabId, watchTabSelection } from "./tab-selector.js";

/** @import { Child } from "../core/dom.js" */
/** @import { Execution } from "../types.js" */
/** @import { Field } from "../ui/fields.js" */
/** @import { Definition, Input, OperationForm, Target } from "./operation-form.js" */
/** @import { Item, ItemActionRenderer } from "./result.js" */

const CAPABILITY_LABELS = new Map([
  ["detail", t("Detail")],
  ["list", t("List")],
  ["text", t("Text")],
  ["resolve", t("Resolve")],
]);

/**
 * @param {OperationForm} form
 * @param {Definition} definition
 * @param {string} [retryId] The ID of a failed execution. Submitting the same input is recorded as its retry.
 */
export function renderOperationForm(form, { effects, examples }, retryId) {
  const { isReady, tabId, selector, notice } = watchTabSelection(form, effects);
  const hasInput = !form.target.action;
  const failedExecution = retryId ? watchQuery("get_plugin_execution", { id: retryId }).data : undefined;
  const isRetry = failedExecution && form.hasInputOf(failedExecution);
  async function submitForm() {
    if (isReady && (await form.submitCall(tabId, failedExecution)) && retryId) updateQuery({ retry: "" });
  }
  const modeLabel = form.isJsonMode ? t("Edit as a form") : t("Edit as JSON");
  return renderForm(
    form.draft.id,
    submitForm,
    isRetry &&
      renderNotice(
        "info",
        t("This retries a failed call. History stores only part of its input, so check the fields."),
      ),
    renderFields(form.draft, form.activeFields),
    hasInput && examples.length > 0 && renderExampleButtons(form, examples),
    selector && [selector, renderFields(form.limitDraft, [LIMIT_FIELD])],
    notice,
    renderSubmissionNotice(form),
    h(
      "div.inline",
      {},
      renderSubmitButton(t("Run"), { disabled: !isReady || form.isBusy }),
      hasInput && renderButton(modeLabel, () => switchInputMode(form), { class: "ghost", key: "mode" }),
    ),
  );
}

/** @param {OperationForm} form */
function renderSubmissionNotice({ submissionState }) {
  if (submissionState === "unconfirmed") {
    return renderNotice(
      "warning",
      t(
        "The host did not respond, so the call may have started. Its outcome is shown when the host responds.",
      ),
    );
  }
  return (
    submissionState === "not_started" &&
    renderNotice("neutral", t("The host has no record of the call. Running it again cannot start it twice."))
  );
}

/** @param {OperationForm} form */
function switchInputMode(form) {
  const modeSwitch = form.prepareModeSwitch();
  if (!modeSwitch) return;
  const { droppedNames, applySwitch } = modeSwitch;
  if (droppedNames.length === 0) return applySwitch();
  const description = t("These values cannot be converted, and will be changed or removed: {names}.", {
    names: droppedNames.join(", "),
  });
  confirmAction(t("Discard these values?"), description, t("Discard"), applySwitch);
}

/**
 * @param {OperationForm} form
 * @param {Input[]} examples
 */
function renderExampleButtons(form, examples) {
  const buttons = examples.map((example) => {
    const label = Object.values(example).map(toPlainText).join(", ") || t("No input");
    return h("button.chip", { type: "button", onclick: () => form.setInput(example) }, label);
  });
  return h("div.actions", {}, h("span.note", {}, t("Examples")), buttons);
}

/**
 * @param {OperationForm} form
 * @param {Definition} definition
 */
export function renderShellCommand(form, { fields, effects, automationEnabled }) {
  const limitErrors = new Map();
  const { limit = DEFAULT_LIMIT } = form.limitDraft.parseFields([LIMIT_FIELD], "", limitErrors).values;
  const inputErrors = [...form.draft.parseFields(form.activeFields).errors.keys()];
  // A command without the invalid values would be a different call from the one that is displayed.
  if (limitErrors.size > 0 || inputErrors.some((path) => form.draft.texts.get(path))) {
    return h("p.muted", {}, t("The command is shown when all fields are valid."));
  }
  const options = {
    bot: form.target.bot,
    page: watchTabSelection(form, effects).shellTabId,
    limit: limit !== DEFAULT_LIMIT && Number(limit),
  };
  return [
    renderCopyableText(
      buildCallCommand(form.target, fields, form.getInput(), options),
      t("Copy the command"),
    ),
    !automationEnabled &&
      h("p.note", {}, t("Automation is off for this operation, so the host would reject this command.")),
  ];
}

/**
 * @param {OperationForm} form
 * @param {Definition} definition
 * @returns {Child}
 */
export function renderOperationResult(form, { effects }) {
  const execution = form.executions[form.pageIndex];
  if (!execution) return null;
  const { isReady, tabId } = watchTabSelection(form, effects);
  return renderExecutionCards(execution, {
    renderItemActions: createItemActionRenderer(execution),
    onRetry: isReady && !form.isBusy ? () => form.submitCall(tabId, execution) : null,
    link: h("a", { href: buildHref(["history", execution.executionId]) }, t("Details")),
    footer: renderPager(
      t("Page {number}", { number: form.pageIndex + 1 }),
      form.pageIndex > 0 && (() => (form.pageIndex -= 1)),
      form.hasNextPage && (() => form.showNextPage()),
    ),
  });
}

/**
 * Returns a function that renders a button for each of an item's `capabilities` that the plugin has an
 * operation for. The buttons run in the tab of `execution`.
 * @param {Execution} execution
 * @returns {ItemActionRenderer}
 */
export function createItemActionRenderer({ pluginId, operationId, pageSessionId }) {
  const operations = findPlugin(pluginId)?.operations ?? [];
  return (item) =>
    [...CAPABILITY_LABELS].flatMap(([capability, label]) => {
      const candidates = operations.filter(({ category }) => category === capability);
      const operation = candidates.find(({ id }) => id === capability) ?? candidates[0];
      const isSupported = Array.isArray(item.capabilities) && item.capabilities.includes(capability);
      if (!operation || !isSupported || (operation.id === operationId && capability !== "list")) return [];
      const target = { pluginId, operationId: operation.id };
      return renderButton(label, () => openOperationDialog(target, item, pageSessionId), {
        class: "small",
        title: getOperationName(target),
      });
    });
}

/**
 * Runs an operation in a dialog. It starts immediately unless its tab or a required field is missing, or a
 * site's item selected an operation that writes. While an earlier call for the same item is running, the
 * dialog displays that call instead.
 * @param {Target} target
 * @param {Item} [item] The source of the input.
 * @param {string} [tabId]
 */
export async function openOperationDialog(target, item, tabId = "") {
  const { pluginId, operationId, action } = target;
  const form = getOperationForm(target, JSON.stringify([action, item]));
  const [{ definition }, reasons] = await Promise.all([
    sendRequest("get_plugin_operation", { pluginId, operationId }),
    sendRequest("get_page_obstacles", { pluginId, operationId }),
    form.refreshExecutions(),
  ]);
  if (!form.isBusy) {
    const fields = getInputFields(definition.inputSchema);
    form.setFields(fields);
    form.selectTab(tabId);
    Object.assign(form, { executions: [], pageIndex: 0, isJsonMode: false });
    form.draft.setValues(fields, item ? extractItemInput(item, fields) : {});
    const resolvedTabId = resolveTabId(form, reasons, definition.effects);
    const canStart = action || !definition.effects.includes("page");
    const isValid = form.draft.parseFields(form.activeFields).errors.size === 0;
    if (resolvedTabId && canStart && isValid) await form.submitCall(resolvedTabId);
  }

  const itemTitle = item && toPlainText(item.title ?? item.name ?? item.id ?? "");
  openDialog({
    title: [getOperationName(target), itemTitle].filter(Boolean).join(" · "),
    class: "wide",
    renderContent: () =>
      renderQueryResult(form.watchState(), (currentDefinition) => {
        const state = form.executions[form.pageIndex]?.state ?? "failed";
        const isFormVisible = !["queued", "running", "succeeded"].includes(state);
        return [
          isFormVisible && renderOperationForm(form, currentDefinition),
          renderOperationResult(form, currentDefinition),
        ];
      }),
    onClose: () => form.draft.discardEdits(),
  });
}

/**
 * Returns the item's `id` and its values for the required fields. If the only required field is not a key of
 * the item, it gets the item's `id`.
 * @param {Item} item
 * @param {Field[]} fields
 */
function extractItemInput(item, fields) {
  const requiredFields = fields.filter((field) => field.required);
  const [firstField] = requiredFields;
  if (requiredFields.length === 1 && !Object.hasOwn(item, firstField.key))
    return { [firstField.key]: item.id };
  const matchingFields = fields.filter(
    ({ key, required }) => (required || key === "id") && Object.hasOwn(item, key),
  );
  return Object.fromEntries(matchingFields.map(({ key }) => [key, item[key]]));
}
