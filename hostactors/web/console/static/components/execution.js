// Renders an execution's progress, its result or failure, and its resources, downloads and artifacts.

import { sendCommand } from "../core/api.js";
import { findOperation, getOperationName, getPluginName } from "../core/catalog.js";
import { h } from "../core/dom.js";
import { formatDuration, formatJson, formatTime } from "../core/format.js";
import { t } from "../core/i18n.js";
import { watchQuery } from "../core/queries.js";
import { getViewState } from "../core/renderer.js";
import { buildHref } from "../core/router.js";
import { renderButton, renderCopyButton, renderSegmentedControl } from "../ui/controls.js";
import {
  renderBadge,
  renderCard,
  renderCardBody,
  renderCodeBlock,
  renderInlineCode,
  renderNotice,
  renderProgressBar,
  renderRow,
  renderRows,
  renderUntrustedText,
} from "../ui/layout.js";
import { CERTAINTIES, formatCaller, getExecutionStatus, getFailureCause, isFinished } from "./labels.js";
import { renderArtifactRow, renderDownloadRow, renderResourceRow } from "./resources.js";
import { renderResult } from "./result.js";
import { getTabs, renderLeaseNotice } from "./tabs.js";

/** @import { Child } from "../core/dom.js" */
/** @import { Execution } from "../types.js" */
/** @import { ItemActionRenderer } from "./result.js" */

/** The maximum number of rows of each output type. Each row requires one query. */
const OUTPUT_ROWS_MAX = 10;

const MISSING_RESULT_MESSAGES = {
  available: "",
  expired: t("The call succeeded, but its result has expired."),
  cleaned: t("The call succeeded, but its result has been deleted."),
  never_persisted: t("The call succeeded, but its result was not persisted and the host has restarted."),
};

/**
 * @param {Execution} execution
 * @param {{ renderItemActions: ItemActionRenderer, onRetry: (() => unknown) | null, link?: Child, footer?: Child }} options
 */
export function renderExecutionCards(execution, { renderItemActions, onRetry, link, footer }) {
  const { result, state } = execution;
  const viewState = getViewState("result form", () => ({ form: "table" }));
  const formatSelector = renderSegmentedControl(
    t("Show as"),
    [
      ["table", t("Table")],
      ["json", "JSON"],
    ],
    viewState.form,
    (format) => (viewState.form = format),
  );
  const heading = {
    title: t("Result"),
    status: h(
      "span.inline.note",
      { role: "status" },
      renderBadge(...getExecutionStatus(execution)),
      formatElapsedTime(execution),
      link,
    ),
    actions: [
      renderCancelButton(execution),
      isRetryable(execution) &&
        renderButton(t("Retry"), () => onRetry?.(), { class: "small", disabled: !onRetry }),
      result && [formatSelector, renderCopyButton(formatJson(result.data), t("Copy as JSON"))],
    ],
  };

  let content;
  if (!isFinished(execution)) content = renderCardBody(renderExecutionProgress(execution));
  else if (state !== "succeeded") content = renderCardBody(renderFailure(execution));
  else if (!result)
    content = renderCardBody(renderNotice("neutral", MISSING_RESULT_MESSAGES[execution.resultStatus]));
  else if (viewState.form === "json")
    content = renderCardBody(renderCodeBlock(formatJson(result.data), { class: "tall" }));
  else content = renderResult(result.data, renderItemActions);

  const partialResultMessage =
    (execution.resultProjection && t("Only the persisted fields of the result are shown.")) ||
    (result?.pagination?.truncated && t("The plugin truncated this result."));
  return [
    renderCard(
      heading,
      partialResultMessage && renderCardBody(renderNotice("neutral", partialResultMessage)),
      content,
      footer,
    ),
    renderOutputsCard(execution),
  ];
}

/** @param {Execution} execution */
export function renderRunningRow(execution) {
  return renderRow(
    {
      key: execution.executionId,
      title: getOperationName(execution),
      href: buildHref(["history", execution.executionId]),
      details: [getPluginName(execution.pluginId), formatCaller(execution), formatTime(execution.createdAt)],
      below: execution.state === "running" && renderExecutionProgress(execution),
    },
    renderBadge(...getExecutionStatus(execution)),
    renderCancelButton(execution),
  );
}

/** @param {Execution} execution */
export function formatElapsedTime(execution) {
  const { startedAt, updatedAt } = execution;
  return startedAt && isFinished(execution) ? formatDuration(updatedAt - startedAt) : "";
}

/** @param {Execution} execution */
function renderExecutionProgress({ progress: percent }) {
  return renderProgressBar(t("Progress"), percent ? percent / 100 : undefined);
}

/** @param {Execution} execution */
function renderCancelButton(execution) {
  if (isFinished(execution)) return null;
  const isUncancellable = Boolean(execution.acceptedAt) && findOperation(execution)?.cancellable === false;
  return renderButton(
    t("Cancel"),
    () => sendCommand("cancel_plugin_execution", { id: execution.executionId }),
    {
      class: "small",
      disabled: isUncancellable || execution.cancelRequested,
      title: isUncancellable && t("This operation cannot be cancelled once it has started."),
    },
  );
}

/**
 * Returns whether to offer a retry. The host validates it again, and enforces the retry limit.
 * @param {Execution} execution
 */
function isRetryable(execution) {
  const hasFailed = ["failed", "timed_out", "interrupted"].includes(execution.state);
  return hasFailed && execution.certainty !== "unknown" && Boolean(findOperation(execution)?.safeRetry);
}

/** @param {Execution} execution */
function renderFailure(execution) {
  const {
    executionId: id,
    certainty,
    errorCode,
    reason,
    detail,
    bot,
    siteMessage,
    retryAfterSeconds,
  } = execution;
  const rawError = watchQuery("get_raw_error", { id }).data;
  const caption = bot ? t("Output from the plugin (untrusted)") : t("Error from the page (untrusted)");
  return [
    renderNotice(certainty === "unknown" ? "warning" : "neutral", [
      h("p.title", {}, getFailureCause(execution)),
      detail && h("p", {}, renderInlineCode(detail)),
      h("p", {}, CERTAINTIES[certainty]),
      retryAfterSeconds &&
        h(
          "p",
          {},
          t("The site requested a delay of {delay} before the next call.", {
            delay: formatDuration(1000 * retryAfterSeconds),
          }),
        ),
      errorCode && h("p.identifiers", {}, [errorCode, reason].filter(Boolean).join(" · ")),
    ]),
    siteMessage && renderUntrustedText(t("Message from the site (untrusted)"), siteMessage),
    renderLeaseNotice(getTabs().find((tab) => tab.heldBy === id)),
    rawError && ![detail, siteMessage].includes(rawError) && renderUntrustedText(caption, rawError),
  ];
}

/** @param {Execution} execution */
function renderOutputsCard({ resourceIds, downloadTaskIds, artifactIds }) {
  const tasks = watchRecords("get_download", downloadTaskIds);
  const resources = watchRecords("get_resource", resourceIds).filter(
    ({ id }) => !tasks.some((task) => task.resource.id === id),
  );
  const rowNodes = [
    ...tasks.map(renderDownloadRow),
    ...resources.map((resource) => renderResourceRow(resource)),
    ...watchRecords("get_artifact", artifactIds).map(renderArtifactRow),
  ];
  const resourceCount = resourceIds.length;
  const allResourcesLink =
    resourceCount > OUTPUT_ROWS_MAX &&
    h("a", { href: buildHref(["resources"]) }, t("All {count} resources", { count: resourceCount }));
  return (
    rowNodes.length > 0 && renderCard({ title: t("Files"), actions: allResourcesLink }, renderRows(rowNodes))
  );
}

/**
 * Returns the records for the first `OUTPUT_ROWS_MAX` of `ids`, omitting those that have been deleted.
 * @template {"get_download" | "get_resource" | "get_artifact"} Name
 * @param {Name} command
 * @param {string[]} ids
 */
function watchRecords(command, ids) {
  const records = ids.slice(0, OUTPUT_ROWS_MAX).map((id) => watchQuery(command, { id }).data);
  return records.filter((data) => data !== undefined);
}
