import { renderApprovalsCard } from "../components/approvals.js";
import { renderExecutionCards } from "../components/execution.js";
import { renderIdMatches, watchIdMatches } from "../components/history-search.js";
import { formatCaller, getExecutionStatus, isFinished } from "../components/labels.js";
import { getOperationForm } from "../components/operation-form.js";
import { createItemActionRenderer } from "../components/operation-view.js";
import { renderProperties } from "../components/result.js";
import { formatTabLabel, getTabs } from "../components/tabs.js";
import { getOperationName, getPluginName } from "../core/catalog.js";
import { h } from "../core/dom.js";
import { formatDuration, formatShortId, formatTime } from "../core/format.js";
import { t } from "../core/i18n.js";
import { isEqualJson } from "../core/json.js";
import { watchQuery } from "../core/queries.js";
import { buildHref, getLastHref, navigateTo } from "../core/router.js";
import { renderButton, renderCopyButton } from "../ui/controls.js";
import {
  renderCard,
  renderCardBody,
  renderDefinitionList,
  renderPage,
  renderQueryResult,
} from "../ui/layout.js";
import { confirmAction } from "../ui/overlays.js";

/** @import { Route } from "../core/router.js" */
/** @import { Execution } from "../types.js" */
/** @import { Severity } from "../ui/layout.js" */

/** @param {Route} route */
export function renderExecutionView({ segments: [, id] }) {
  const queryResult = watchQuery("get_plugin_execution", { id });
  const execution = queryResult.data;
  const idMatches = queryResult.error ? watchIdMatches(id) : [];
  return renderPage(
    {
      back: [t("History"), getLastHref(["history"])],
      title: execution ? getOperationName(execution) : t("Call"),
      subtitle: execution && `${getPluginName(execution.pluginId)} ${execution.pluginVersion}`,
      actions: execution && renderButton(t("Open in the form"), () => openInForm(execution, "")),
    },
    renderApprovalsCard(execution?.executionId ?? id),
    idMatches.length > 0
      ? renderIdMatches(idMatches)
      : renderQueryResult(queryResult, (record) =>
          h(
            "div.split",
            {},
            h(
              "div.stack",
              {},
              renderExecutionCards(record, {
                renderItemActions: createItemActionRenderer(record),
                onRetry: () => openInForm(record, record.executionId),
              }),
              renderInputCard(record),
            ),
            h(
              "div.stack",
              {},
              renderCard({ title: t("Timeline") }, renderCardBody(renderTimeline(record))),
              renderCard({ title: t("Details") }, renderCardBody(renderDetails(record))),
            ),
          ),
        ),
  );
}

/**
 * Opens the operation's form. The history stores only part of an input, so the user checks it before a retry.
 * @param {Execution} execution
 * @param {string} retryId The ID of `execution` for a retry, or the empty string.
 */
function openInForm(execution, retryId) {
  const { pluginId, operationId, bot } = execution;
  const form = getOperationForm({ pluginId, operationId, bot });
  function loadForm() {
    form.loadExecution(execution);
    navigateTo(["run", pluginId, operationId], { bot, retry: retryId });
  }
  const isInputRetained = isEqualJson(form.getInput(), form.getSubmittedInput(execution));
  if (!form.isDirty || isInputRetained) return loadForm();
  confirmAction(
    t("Discard these values?"),
    t("The form contains other input, which will be replaced."),
    t("Discard"),
    loadForm,
  );
}

/** @param {Execution} execution */
function renderInputCard({ inputSummary }) {
  const subtitle = t("History stores only the fields that the plugin marks with x-persist.");
  return renderCard(
    { title: t("Input"), subtitle },
    renderCardBody(
      inputSummary ? renderProperties(inputSummary) : h("p.muted", {}, t("No input was stored.")),
    ),
  );
}

/** @param {Execution} execution */
function renderTimeline(execution) {
  const { createdAt, startedAt, acceptedAt, updatedAt, bot, cancelRequested, cancelConfirmed } = execution;
  const formatOffset = (/** @type {number} */ ms) => `+${formatDuration(ms - createdAt)}`;
  /** @type {(label: string, when?: string, tone?: Severity) => ReturnType<typeof h>} */
  const renderEvent = (label, timeText, severity) =>
    h("li", { class: severity }, h("span.grow", {}, label), h("span.note.numeric", {}, timeText));
  const [status, severity] = getExecutionStatus(execution);
  return h(
    "ol.timeline",
    {},
    renderEvent(t("Submitted"), formatTime(createdAt)),
    startedAt && !bot && renderEvent(t("Sent to the tab"), formatOffset(startedAt)),
    acceptedAt && renderEvent(t("Started"), formatOffset(acceptedAt)),
    Boolean(execution.reloadCount) && renderEvent(t("The page reloaded")),
    cancelRequested && renderEvent(t("Cancellation requested")),
    cancelRequested && cancelConfirmed && renderEvent(t("Cancellation confirmed")),
    renderEvent(status, isFinished(execution) ? formatOffset(updatedAt) : "", severity),
  );
}

/** @param {Execution} execution */
function renderDetails(execution) {
  const { executionId, batchId, retryOf, deadline, resultExpiresAt, resultStatus } = execution;
  const tab = getTabs().find((candidate) => candidate.pageSessionId === execution.pageSessionId);
  const renderShortId = (/** @type {string} */ id) => h("code", {}, formatShortId(id));
  return renderDefinitionList([
    ["ID", h("span.inline", {}, renderShortId(executionId), renderCopyButton(executionId, t("Copy its ID")))],
    [t("Operation"), h("code", {}, `${execution.pluginId} ${execution.operationId}`)],
    [t("Called from"), formatCaller(execution)],
    [t("Tab"), tab ? formatTabLabel(tab) : execution.pageSessionId && renderShortId(execution.pageSessionId)],
    [t("Batch"), batchId && h("a", { href: buildHref(["batches", batchId]) }, renderShortId(batchId))],
    [t("Retry of"), retryOf && h("a", { href: buildHref(["history", retryOf]) }, renderShortId(retryOf))],
    [t("Deadline"), deadline && !isFinished(execution) && formatTime(deadline)],
    [t("Result expires"), resultExpiresAt && resultStatus === "available" && formatTime(resultExpiresAt)],
  ]);
}
