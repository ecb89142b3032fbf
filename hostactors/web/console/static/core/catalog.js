// Lookup and search in the catalog of installed plugins and their operations.

import { getLocalizedText } from "./i18n.js";
import { watchQuery } from "./queries.js";

/** @import { OperationEntry, PluginEntry } from "../types.js" */

export function getPagePlugins() {
  return watchQuery("get_plugin_directory").data ?? [];
}

export function getInstalledPlugins() {
  return watchQuery("list_plugins").data?.filter((plugin) => plugin.installed) ?? [];
}

export function getSessionPlugins() {
  return getInstalledPlugins().filter((plugin) => plugin.kind === "session");
}

/**
 * Returns the state of each pair of a Bot and a session plugin that matches `filter`.
 * @param {{ bot?: string, pluginId?: string }} filter
 */
export function getBotPluginStates({ bot, pluginId }) {
  const botNames = bot ? [bot] : (watchQuery("list_bots").data ?? []).map(({ name }) => name);
  const states = botNames.flatMap((name) => watchQuery("list_bot_plugins", { bot: name }).data ?? []);
  return states.filter((state) => !pluginId || state.pluginId === pluginId);
}

/**
 * Returns the states from `getBotPluginStates` in which an enabled plugin is stopped until it is reviewed.
 * @param {{ bot?: string, pluginId?: string }} filter
 */
export function getUnreviewedStates(filter) {
  return getBotPluginStates(filter).filter(({ runtime }) => runtime.status === "needs_review");
}

/** @param {string} id */
export function findPlugin(id) {
  return getPagePlugins().find((plugin) => plugin.id === id);
}

/** @param {{ pluginId: string, operationId: string }} names */
export function findOperation({ pluginId, operationId }) {
  return findPlugin(pluginId)?.operations.find((operation) => operation.id === operationId);
}

/**
 * Returns the localized name, or `id` if the plugin is no longer installed.
 * @param {string} id
 */
export function getPluginName(id) {
  const plugin = findPlugin(id) ?? getInstalledPlugins().find((candidate) => candidate.pluginId === id);
  return (plugin && getLocalizedText(plugin).name) || id;
}

/** @param {{ pluginId: string, operationId: string }} target */
export function getOperationName(target) {
  const operation = findOperation(target);
  return (operation && getLocalizedText(operation).name) || target.operationId;
}

/**
 * Returns whether every word of `search` occurs in `texts`, ignoring case.
 * @param {string} search
 * @param {string[]} texts
 */
export function matchesSearch(search, ...texts) {
  const searchableText = texts.join(" ").toLowerCase();
  return search
    .toLowerCase()
    .split(/\s+/)
    .every((word) => searchableText.includes(word));
}

/**
 * @param {PluginEntry} plugin
 * @param {string} search
 * @returns {OperationEntry[]}
 */
export function searchOperations(plugin, search) {
  if (!search.trim()) return plugin.operations;
  const pluginText = `${plugin.id} ${getLocalizedText(plugin).name}`;
  return plugin.operations.filter((operation) => {
    const { name, description } = getLocalizedText(operation);
    return matchesSearch(search, pluginText, operation.id, name, description);
  });
}
