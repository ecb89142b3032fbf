import { renderActivityCard } from "../components/chart.js";
import { formatElapsedTime } from "../components/execution.js";
import { renderIdMatches, watchIdMatches } from "../components/history-search.js";
import { STATES, formatCaller, getExecutionStatus, isFinished } from "../components/labels.js";
import { sendCommand } from "../core/api.js";
import { findPlugin, getInstalledPlugins, getOperationName, getPluginName } from "../core/catalog.js";
import { h } from "../core/dom.js";
import { formatTime } from "../core/format.js";
import { getLocalizedText, t } from "../core/i18n.js";
import { watchQuery } from "../core/queries.js";
import { getViewState } from "../core/renderer.js";
import { buildHref, getLastHref, getOffset, updateQuery } from "../core/router.js";
import { renderButton, renderRangePager, renderSearchInput, renderSelect } from "../ui/controls.js";
import { toPlainText } from "../ui/fields.js";
import {
  renderBadge,
  renderCard,
  renderEmptyState,
  renderPage,
  renderQueryResult,
  renderRow,
  renderRows,
} from "../ui/layout.js";

/** @import { Route } from "../core/router.js" */
/** @import { Execution, State } from "../types.js" */
/** @import { Choices } from "../ui/controls.js" */

const PAGE_SIZE = 50;

/** @param {Route} route */
export function renderHistoryView({ query }) {
  const [pluginId, operationId, state] = ["plugin", "operation", "state"].map(
    (name) => query.get(name) || undefined,
  );
  const offset = getOffset(query);
  const args = { pluginId, operationId, state, offset, limit: PAGE_SIZE };
  const queryResult = watchQuery("list_plugin_executions", args, { cacheKey: "history" });
  const emptyState =
    pluginId || state || offset
      ? renderEmptyState(
          "search",
          t("Nothing matches"),
          "",
          h("a.button", { href: buildHref(["history"]) }, t("Clear the filters")),
        )
      : renderEmptyState(
          "history",
          t("No calls yet"),
          t("Calls from every client are listed here."),
          h("a.button", { href: buildHref(["run"]) }, t("Run an operation")),
        );

  const searchState = getViewState("history search", () => ({ search: "" }));
  return renderPage(
    {
      title: t("History"),
      subtitle: t("Every call, and whether it may have had an effect."),
      actions: renderSearchInput(searchState, t("Find by ID")),
    },
    searchState.search.trim() && renderIdMatches(watchIdMatches(searchState.search)),
    renderActivityCard({ pluginId, operationId }),
    renderCard(
      { title: t("Calls"), actions: renderFilters(pluginId, operationId, state) },
      renderQueryResult(queryResult, ({ items, total, offset }) => [
        renderRows(items.map(renderHistoryRow), emptyState),
        renderRangePager({ offset, size: PAGE_SIZE, total }, (value) => updateQuery({ offset: value })),
      ]),
    ),
  );
}

function renderFilters(pluginId = "", operationId = "", state = "") {
  const pluginIds = new Set(
    [...getInstalledPlugins().map((plugin) => plugin.pluginId), pluginId].filter(Boolean),
  );
  const plugins = /** @type {Choices} */ ([...pluginIds].map((id) => [id, getPluginName(id)]));
  const operations = /** @type {Choices} */ (
    findPlugin(pluginId)?.operations.map((operation) => [operation.id, getLocalizedText(operation).name]) ??
      []
  );
  const states = /** @type {Choices} */ (Object.entries(STATES).map(([name, [label]]) => [name, label]));
  return [
    renderSelect(
      [["", t("All plugins")], ...plugins],
      pluginId,
      (plugin) => updateQuery({ plugin, operation: "", offset: 0 }),
      { key: "plugin", "aria-label": t("Plugin") },
    ),
    operations.length > 0 &&
      renderSelect(
        [["", t("All operations")], ...operations],
        operationId,
        (operation) => updateQuery({ operation, offset: 0 }),
        { key: "operation", "aria-label": t("Operation") },
      ),
    renderSelect(
      [["", t("All states")], ...states],
      state,
      (value) => updateQuery({ state: value, offset: 0 }),
      {
        key: "state",
        "aria-label": t("State"),
      },
    ),
  ];
}

/** @param {Execution} execution */
export function renderHistoryRow(execution) {
  const { executionId, batchId, inputSummary, certainty } = execution;
  const input = Object.values(inputSummary ?? {})
    .map(toPlainText)
    .join(", ");
  return renderRow(
    {
      key: executionId,
      title: [getOperationName(execution), input && h("span.secondary", {}, input)],
      href: buildHref(["history", executionId]),
      details: [
        formatTime(execution.createdAt),
        getPluginName(execution.pluginId),
        formatCaller(execution),
        batchId && h("a", { href: buildHref(["batches", batchId]) }, t("Batch")),
        execution.retryOf && t("A retry"),
      ],
    },
    h("span.note.numeric", {}, formatElapsedTime(execution)),
    isFinished(execution) && certainty === "unknown" && renderBadge(t("May have had an effect"), "warning"),
    renderBadge(...getExecutionStatus(execution)),
  );
}

/** @param {Route} route */
export function renderBatchView({ segments: [, id = ""] }) {
  const queryResult = watchQuery("get_plugin_batch", { id });
  const cancelButton = renderButton(t("Cancel the rest"), () => sendCommand("cancel_plugin_batch", { id }));
  return renderPage(
    {
      back: [t("History"), getLastHref(["history"])],
      title: t("Batch"),
      subtitle: t("These calls were submitted together. Each succeeds or fails independently."),
      actions: queryResult.data?.items.every(isFinished) === false && cancelButton,
    },
    renderQueryResult(queryResult, ({ items, counts }) => {
      const stateCounts = Object.entries(counts).map(([state, count]) => {
        const [label, severity] = STATES[/** @type {State} */ (state)];
        return renderBadge(`${label} ${count}`, severity);
      });
      return renderCard(
        { title: t("Calls"), actions: stateCounts },
        renderRows(items.map((item) => renderHistoryRow({ ...item, batchId: "" }))),
      );
    }),
  );
}
