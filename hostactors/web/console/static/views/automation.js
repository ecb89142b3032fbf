import { renderApprovalsCard } from "../components/approvals.js";
import { EFFECTS, MODES, formatOperationCount } from "../components/labels.js";
import { getToolEffects } from "../components/operation-form.js";
import { sendCommand } from "../core/api.js";
import { findPlugin, getInstalledPlugins, getPluginName, matchesSearch } from "../core/catalog.js";
import { h } from "../core/dom.js";
import { getLocalizedText, t } from "../core/i18n.js";
import { watchQuery } from "../core/queries.js";
import { getViewState } from "../core/renderer.js";
import { renderSearchInput, renderSegmentedControl } from "../ui/controls.js";
import {
  renderBadge,
  renderCard,
  renderDisclosure,
  renderEmptyState,
  renderPage,
  renderQueryResult,
  renderRow,
  renderRows,
} from "../ui/layout.js";

/** @import { Child } from "../core/dom.js" */
/** @import { Effect, Mode, Plugin } from "../types.js" */
/** @import { Choices } from "../ui/controls.js" */
/** @import { Severity } from "../ui/layout.js" */
/** @typedef {{ id: string, name: string, effects: Effect[], automation: boolean }} Callable */

/** @type {Choices} */
const MODE_CHOICES = [["default", t("Default")], ...Object.entries(MODES)];
/** @type {Record<Mode, Severity>} */
const MODE_SEVERITIES = { off: "neutral", ask: "warning", on: "success" };

export function renderAutomationView() {
  const state = getViewState("automation", () => ({ search: "" }));
  const plugins = getInstalledPlugins().filter(({ pluginId }) =>
    matchesSearch(state.search, pluginId, getPluginName(pluginId)),
  );
  return renderPage(
    {
      title: t("Automation"),
      subtitle: t(
        "What scripts and agents may call. Under Ask, each call waits here until you approve its input.",
      ),
      actions: renderSearchInput(state, t("Find a plugin")),
    },
    renderApprovalsCard(),
    plugins.map((plugin) =>
      renderAutomationCard(plugin, { title: getPluginName(plugin.pluginId), isExpanded: false }),
    ),
    plugins.length === 0 && renderEmptyState("search", t("Nothing matches")),
  );
}

/**
 * @param {Plugin} plugin
 * @param {{ title: string, isExpanded: boolean }} options
 */
export function renderAutomationCard({ pluginId, page }, { title, isExpanded }) {
  const switches = watchQuery("get_automation").data?.[pluginId] ?? {};
  const overrides = new Map(Object.entries(switches.operations ?? {}));

  /**
   * @param {string} label
   * @param {Mode | undefined} currentMode
   * @param {string} [operationId]
   */
  const renderModeSelector = (label, currentMode, operationId) =>
    renderSegmentedControl(label, MODE_CHOICES, currentMode ?? "default", (mode) =>
      sendCommand("set_automation", { pluginId, operationId, mode }),
    );

  /** @param {Callable} operation */
  function getEffectiveMode({ id, automation }) {
    if (switches.plugin === "off") return "off";
    return overrides.get(id) ?? switches.plugin ?? (automation ? "on" : "off");
  }

  /** @param {Callable} operation */
  function renderOperationRow(operation) {
    const { id, name, effects } = operation;
    const mode = getEffectiveMode(operation);
    const details = [h("code", {}, id), effects.map((effect) => EFFECTS[effect][0]).join(", ")];
    return renderRow(
      { key: id, title: name, details },
      renderBadge(MODES[mode], MODE_SEVERITIES[mode]),
      renderModeSelector(name, overrides.get(id), id),
    );
  }

  const operations = findPlugin(pluginId)?.operations ?? [];
  const renderOperationList = () =>
    page
      ? renderRows(
          operations.map((operation) =>
            renderOperationRow({ ...operation, name: getLocalizedText(operation).name }),
          ),
        )
      : renderToolList(pluginId, (tools) => renderRows(tools.map(renderOperationRow)));
  const subtitles = {
    default: t("Each operation follows the plugin's own default."),
    off: t("Automation is off for the whole plugin, regardless of each operation's mode."),
    ask: t("Each call needs your approval, unless you set its operation otherwise."),
    on: t("Every operation is allowed, unless you set it otherwise."),
  };
  const modeCounts = Object.entries(Object.groupBy(operations, getEffectiveMode)).map(
    ([mode, members]) => `${MODES[/** @type {Mode} */ (mode)]} ${members.length}`,
  );
  const summary = page
    ? [formatOperationCount(operations.length), ...modeCounts].join(" · ")
    : t("Its tools");
  return renderCard(
    {
      title,
      subtitle: subtitles[switches.plugin ?? "default"],
      actions: renderModeSelector(t("The whole plugin"), switches.plugin),
    },
    (!page || operations.length > 0) &&
      (isExpanded && page
        ? renderOperationList()
        : renderDisclosure(`automation ${pluginId}`, summary, renderOperationList)),
  );
}

/**
 * Renders the union of the plugin's tools over all Bots, because each Bot's configuration determines its tools.
 * @param {string} pluginId
 * @param {(tools: Callable[]) => Child} renderTools
 */
function renderToolList(pluginId, renderTools) {
  const bots = watchQuery("list_bots").data?.filter((bot) => bot.enabledPlugins.includes(pluginId)) ?? [];
  if (bots.length === 0) return h("p.body.muted", {}, t("No Bot has it enabled yet."));
  const queryResults = bots.map(({ name }) => watchQuery("list_bot_tools", { bot: name, pluginId }));
  const toolsByName = Map.groupBy(
    queryResults.flatMap(({ data }) => data?.tools ?? []),
    (tool) => tool.name,
  );
  const callables = [...toolsByName].map(([name, tools]) => ({
    id: name,
    name,
    effects: [...new Set(tools.flatMap(getToolEffects))],
    automation: true,
  }));
  return [
    renderTools(callables),
    queryResults.map((queryResult) => renderQueryResult(queryResult, () => null)),
  ];
}
