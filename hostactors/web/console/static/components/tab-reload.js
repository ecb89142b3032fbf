// A change to a page plugin ends its page sessions. This module records which tabs a change has disconnected,
// and displays a notice until they are reloaded.

import { sendCommand, sendRequest } from "../core/api.js";
import { findPlugin, getPluginName } from "../core/catalog.js";
import { t } from "../core/i18n.js";
import { watchQuery } from "../core/queries.js";
import { renderButton, renderIconButton } from "../ui/controls.js";
import { renderNotice } from "../ui/layout.js";

/** @type {Map<string, { endedIds: string[], canReload: boolean }>} By plugin ID. */
const disconnectedPlugins = new Map();

/**
 * Calls `changePlugin`, and records the plugins whose page sessions it ended.
 * @template T
 * @param {() => Promise<T>} changePlugin
 */
export async function trackDisconnectedTabs(changePlugin) {
  const previousSessions = await sendRequest("list_page_sessions");
  const result = await changePlugin();
  // The change has succeeded, so a failure of this query must not be reported as its outcome.
  const currentSessions = await sendRequest("list_page_sessions").catch(() => previousSessions);
  const currentIds = new Set(currentSessions.map((session) => session.pageSessionId));
  const endedSessions = previousSessions.filter(
    ({ connected, pageSessionId }) => connected && !currentIds.has(pageSessionId),
  );
  for (const [pluginId, sessions] of Map.groupBy(endedSessions, (session) => session.pluginId)) {
    disconnectedPlugins.set(pluginId, {
      canReload: true,
      endedIds: sessions.map((session) => session.pageSessionId),
    });
  }
  return result;
}

export function renderReloadNotices() {
  return [...disconnectedPlugins].map(([pluginId, record]) => {
    const sessions = watchQuery("list_page_sessions").data ?? [];
    const newSessions = sessions.filter(
      (session) => session.pluginId === pluginId && !record.endedIds.includes(session.pageSessionId),
    );
    const dismissNotice = () => disconnectedPlugins.delete(pluginId);
    if (newSessions.length >= record.endedIds.length) dismissNotice();
    if (!disconnectedPlugins.has(pluginId) || !findPlugin(pluginId)?.enabled) return null;

    async function reloadTabs() {
      const reloadedCount = await sendCommand("reload_plugin_tabs", { pluginId });
      if (reloadedCount >= record.endedIds.length) dismissNotice();
      else record.canReload = false;
    }
    const name = getPluginName(pluginId);
    const message = record.canReload
      ? t("{name} has changed. Its open tabs are disconnected until they are reloaded.", { name })
      : t("The host cannot reload every tab of {name}. Reload the others in your browser.", { name });
    return renderNotice("warning", message, [
      record.canReload && renderButton(t("Reload tabs"), reloadTabs, { class: "small" }),
      renderIconButton("close", t("Dismiss"), dismissNotice),
    ]);
  });
}
