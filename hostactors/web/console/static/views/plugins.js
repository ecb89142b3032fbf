import { BOT_PLUGIN_STATUSES } from "../components/configuration.js";
import { formatOperationCount } from "../components/labels.js";
import { openInstallDialog, openReviewDialog } from "../components/review.js";
import { trackDisconnectedTabs } from "../components/tab-reload.js";
import { sendCommand, sendRequest } from "../core/api.js";
import { findPlugin, getPluginName, getUnreviewedStates, matchesSearch } from "../core/catalog.js";
import { h } from "../core/dom.js";
import { getLocalizedText, t } from "../core/i18n.js";
import { watchQuery } from "../core/queries.js";
import { getViewState } from "../core/renderer.js";
import { buildHref } from "../core/router.js";
import { renderButton, renderSearchInput, renderToggle } from "../ui/controls.js";
import {
  renderBadge,
  renderCard,
  renderEmptyState,
  renderPage,
  renderQueryResult,
  renderRow,
  renderRows,
} from "../ui/layout.js";

/** @import { Plugin } from "../types.js" */
/** @import { Status } from "../ui/layout.js" */

export function renderPluginsView() {
  const state = getViewState("plugins", () => ({ search: "" }));
  return renderPage(
    {
      title: t("Plugins"),
      subtitle: t("Page plugins run in a tab. Session plugins run on this computer, for a Bot."),
      actions: [
        renderSearchInput(state, t("Find a plugin")),
        renderButton(t("Install…"), openInstallDialog, { class: "primary" }),
      ],
    },
    renderQueryResult(watchQuery("list_plugins"), (plugins) => {
      const matchingPlugins = plugins.filter(({ pluginId }) =>
        matchesSearch(state.search, pluginId, getPluginName(pluginId)),
      );
      const installedPlugins = matchingPlugins.filter((plugin) => plugin.installed);
      const availablePlugins = matchingPlugins.filter((plugin) => !plugin.installed);
      return [
        h(
          "div.card",
          {},
          renderRows(
            installedPlugins.map(renderInstalledRow),
            renderEmptyState("search", t("Nothing matches")),
          ),
        ),
        availablePlugins.length > 0 &&
          renderCard(
            { title: t("Included, and ready to install") },
            renderRows(availablePlugins.map(renderAvailableRow)),
          ),
      ];
    }),
  );
}

/** @param {Plugin} plugin */
function renderInstalledRow(plugin) {
  const { pluginId: id, version } = plugin;
  const entry = findPlugin(id);
  const status = getPluginStatus(plugin);
  return renderRow(
    {
      key: id,
      icon: plugin.page ? "plugin" : "bot",
      title: [getPluginName(id), h("span.secondary", {}, version)],
      href: getPluginHref(plugin),
      details: [formatPluginKind(plugin), (entry && getLocalizedText(entry).description) || id],
    },
    status && renderBadge(...status),
    renderEnabledToggle(plugin),
  );
}

/** @param {Plugin} plugin */
function renderAvailableRow(plugin) {
  const { pluginId, name, version } = plugin;
  const reviewInstall = async () =>
    openReviewDialog(await sendRequest("review_plugin_install", { source: pluginId }));
  return renderRow(
    {
      key: pluginId,
      icon: "bot",
      title: [name, h("span.secondary", {}, version)],
      details: [formatPluginKind(plugin), pluginId],
    },
    renderButton(t("Review"), reviewInstall, { class: "small" }),
  );
}

/** @param {Plugin} plugin */
export function renderEnabledToggle({ pluginId, page }) {
  const label = t("Enable {name}", { name: getPluginName(pluginId) });
  return (
    page &&
    renderToggle(label, page.enabled, (enabled) =>
      trackDisconnectedTabs(() => sendCommand("set_plugin_enabled", { pluginId, enabled })),
    )
  );
}

/**
 * Returns the href of the plugin's page, with the first Bot selected whose configuration needs a review.
 * @param {Plugin} plugin
 */
export function getPluginHref({ pluginId, page }) {
  return buildHref(["plugins", pluginId], {
    bot: page ? undefined : getUnreviewedStates({ pluginId })[0]?.bot,
  });
}

/** @param {Plugin} plugin */
export function formatPluginKind({ page }) {
  if (!page) return t("Session plugin");
  return page.operationCount > 0 ? formatOperationCount(page.operationCount) : t("Page plugin");
}

/**
 * Returns the status that prevents the plugin from running, or null if there is none.
 * @param {Plugin} plugin
 * @returns {Status | null}
 */
export function getPluginStatus({ pluginId, page }) {
  if (!page) {
    if (getUnreviewedStates({ pluginId }).length > 0) return BOT_PLUGIN_STATUSES.needs_review;
    const isUsed = watchQuery("list_bots").data?.some((bot) => bot.enabledPlugins.includes(pluginId));
    return isUsed === false ? [t("Not set up"), "neutral"] : null;
  }
  if (!page.enabled) return [t("Disabled"), "neutral"];
  if (page.paused) return [t("Paused after errors"), "warning"];
  return page.domains.length + page.sites.length === 0 ? [t("No sites yet"), "neutral"] : null;
}
