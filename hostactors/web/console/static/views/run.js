import { EFFECTS, formatOperationCount } from "../components/labels.js";
import { getOperationForm, getToolDescription, getToolEffects } from "../components/operation-form.js";
import {
  renderOperationForm,
  renderOperationResult,
  renderShellCommand,
} from "../components/operation-view.js";
import { getTabs } from "../components/tabs.js";
import {
  getPagePlugins,
  getPluginName,
  getSessionPlugins,
  matchesSearch,
  searchOperations,
} from "../core/catalog.js";
import { h } from "../core/dom.js";
import { getLocalizedText, t } from "../core/i18n.js";
import { watchQuery } from "../core/queries.js";
import { getViewState } from "../core/renderer.js";
import { buildHref } from "../core/router.js";
import { renderSearchInput } from "../ui/controls.js";
import {
  renderBadge,
  renderCard,
  renderCardBody,
  renderDisclosure,
  renderEmptyState,
  renderPage,
  renderQueryResult,
} from "../ui/layout.js";

/** @import { Route } from "../core/router.js" */
/** @import { Effect, PluginEntry } from "../types.js" */
/** @import { Target } from "../components/operation-form.js" */

/** The plugin count above which plugins without a connected tab are collapsed. */
const EXPANDED_PLUGINS_MAX = 8;
const EXPANDED_OPERATIONS_MAX = 240;

/** @param {Route} route */
export function renderRunView({ segments: [, pluginId, operationId], query }) {
  const bot = query.get("bot") ?? undefined;
  return operationId
    ? renderOperationPage({ pluginId, operationId, bot }, query.get("retry") ?? "")
    : renderCatalogPage(query.get("plugin"), bot);
}

/**
 * @param {Target} target
 * @param {string} retryId The ID of the failed execution that the form retries, or the empty string.
 */
function renderOperationPage(target, retryId) {
  const { pluginId, operationId, bot } = target;
  const form = getOperationForm(target);
  const queryResult = form.watchState();
  const { name = operationId, description, effects = [], requiresLogin } = queryResult.data ?? {};
  return renderPage(
    {
      back: [getPluginName(pluginId), buildHref(["run"], { plugin: pluginId, bot })],
      title: name,
      subtitle: description,
      actions: [
        requiresLogin && renderBadge(t("Needs a login"), "neutral"),
        effects.map((effect) => renderBadge(...EFFECTS[effect])),
      ],
    },
    renderQueryResult(queryResult, (definition) =>
      h(
        "div.operation-layout",
        { key: form.draft.id },
        h(
          "div.stack",
          {},
          renderCard({ title: t("Input") }, renderCardBody(renderOperationForm(form, definition, retryId))),
          renderCard(
            { title: t("The same call in a shell") },
            renderCardBody(renderShellCommand(form, definition)),
          ),
        ),
        h(
          "div.stack",
          {
            key: form.executions[0]?.executionId,
            onMount: form.executions.length > 0 && scrollResultIntoView,
          },
          renderOperationResult(form, definition) ??
            h("div.placeholder", {}, renderEmptyState("run", t("The result is displayed here"))),
        ),
      ),
    ),
  );
}

/**
 * Scrolls to a new result if it is above the viewport or in its lower half.
 * @param {Element} result
 */
function scrollResultIntoView(result) {
  const { top } = result.getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) result.scrollIntoView();
}

/**
 * @param {string | null} pluginFilter If set, only the plugin with this ID is listed.
 * @param {string} [bot]
 */
function renderCatalogPage(pluginFilter, bot) {
  const state = getViewState("operations", () => ({ search: "" }));
  const connectedPluginIds = new Set(getTabs().map((tab) => tab.pluginId));
  const plugins = getPagePlugins()
    .filter(
      (plugin) =>
        plugin.enabled && plugin.operations.length > 0 && (!pluginFilter || plugin.id === pluginFilter),
    )
    .toSorted(
      (leftPlugin, rightPlugin) =>
        Number(connectedPluginIds.has(rightPlugin.id)) - Number(connectedPluginIds.has(leftPlugin.id)),
    );

  let remainingCapacity = EXPANDED_OPERATIONS_MAX;
  const cards = plugins.map((plugin) => {
    const matchingOperations = searchOperations(plugin, state.search);
    if (matchingOperations.length === 0) return null;
    const shouldExpand =
      state.search.trim() || connectedPluginIds.has(plugin.id) || plugins.length <= EXPANDED_PLUGINS_MAX;
    const isExpanded = Boolean(pluginFilter) || (Boolean(shouldExpand) && remainingCapacity > 0);
    if (isExpanded) remainingCapacity -= matchingOperations.length;
    return renderPluginCard(plugin, matchingOperations, {
      isExpanded,
      isInUse: connectedPluginIds.has(plugin.id),
    });
  });
  const toolCards = getSessionPlugins()
    .filter(
      ({ pluginId, name }) =>
        (!pluginFilter || pluginId === pluginFilter) && matchesSearch(state.search, pluginId, name),
    )
    .map(({ pluginId }) => renderToolsCard(pluginId, bot, Boolean(pluginFilter)));

  const allCards = [...cards, ...toolCards].filter(Boolean);
  return renderPage(
    {
      title: pluginFilter ? getPluginName(pluginFilter) : t("Run"),
      subtitle: t("Choose an operation."),
      back: pluginFilter ? [t("All operations"), buildHref(["run"])] : undefined,
      actions: renderSearchInput(state, t("Find an operation")),
    },
    allCards.length > 0
      ? allCards
      : renderEmptyState(
          "search",
          t("Nothing matches"),
          t("Try other search terms, or install a plugin for the site."),
        ),
  );
}

/**
 * @param {PluginEntry} plugin
 * @param {PluginEntry["operations"]} operations
 * @param {{ isExpanded: boolean, isInUse: boolean }} options
 */
function renderPluginCard(plugin, operations, { isExpanded, isInUse }) {
  const { name, description } = getLocalizedText(plugin);
  const renderTiles = () =>
    h(
      "ul.tiles",
      {},
      operations.map((item) =>
        renderTile(buildHref(["run", plugin.id, item.id]), getLocalizedText(item), item.effects),
      ),
    );
  return renderCard(
    {
      title: name,
      subtitle: description,
      actions: isInUse ? renderBadge(t("Tab connected"), "success") : renderBadge(t("No tab"), "neutral"),
    },
    isExpanded
      ? renderTiles()
      : renderDisclosure(plugin.id, formatOperationCount(operations.length), renderTiles),
  );
}

/**
 * Renders a session plugin's tools. Listing them starts the plugin, so they are fetched only when expanded.
 * @param {string} pluginId
 * @param {string | undefined} selectedBot
 * @param {boolean} isExpanded
 */
function renderToolsCard(pluginId, selectedBot, isExpanded) {
  const bots = watchQuery("list_bots").data?.filter((item) => item.enabledPlugins.includes(pluginId)) ?? [];
  const renderTiles = (/** @type {string} */ bot) =>
    renderQueryResult(watchQuery("list_bot_tools", { bot, pluginId }), ({ tools }) =>
      h(
        "ul.tiles",
        {},
        tools.map((tool) =>
          renderTile(
            buildHref(["run", pluginId, tool.name], { bot }),
            { name: tool.name, description: getToolDescription(tool) },
            getToolEffects(tool),
          ),
        ),
      ),
    );
  const toolLists = bots.map(({ name }) =>
    isExpanded && (name === selectedBot || bots.length === 1)
      ? renderTiles(name)
      : renderDisclosure(`${pluginId} ${name}`, t("Tools for the Bot {name}", { name }), () =>
          renderTiles(name),
        ),
  );
  const setupLink = h("a.button.small", { href: buildHref(["plugins", pluginId]) }, t("Set up"));
  const subtitle = bots.length > 0 ? t("Session plugin") : t("No Bot has it enabled yet.");
  return renderCard(
    { title: getPluginName(pluginId), subtitle, actions: bots.length === 0 && setupLink },
    toolLists,
  );
}

/**
 * @param {string} href
 * @param {{ name: string, description: string }} labels
 * @param {Effect[]} effects
 */
function renderTile(href, { name, description }, effects) {
  return h(
    "li",
    { key: href },
    h(
      "a",
      { href },
      h(
        "span.inline",
        {},
        h("span.title.grow", {}, name),
        effects.includes("page") && renderBadge(...EFFECTS.page),
      ),
      h("span.clamp.muted", {}, description),
    ),
  );
}
