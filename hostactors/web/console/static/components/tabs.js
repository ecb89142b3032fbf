// Page sessions, which the console displays as tabs: their labels, status and leases.

import { sendCommand } from "../core/api.js";
import { getPluginName } from "../core/catalog.js";
import { formatShortId } from "../core/format.js";
import { t } from "../core/i18n.js";
import { watchQuery } from "../core/queries.js";
import { buildHref } from "../core/router.js";
import { renderButton } from "../ui/controls.js";
import { renderBadge, renderNotice, renderRow } from "../ui/layout.js";
import { confirmAction } from "../ui/overlays.js";

/** @import { PageSession } from "../types.js" */
/** @import { Status } from "../ui/layout.js" */

/** @type {Record<PageSession["login"], Status | null>} */
const LOGIN_STATUSES = {
  authenticated: [t("Logged in"), "success"],
  required: [t("Not logged in"), "warning"],
  unknown: null,
};

export function getTabs() {
  return watchQuery("list_page_sessions").data ?? [];
}

/** @param {PageSession} tab */
function getTabTitle(tab) {
  return tab.title || formatTabUrl(tab);
}

/** @param {PageSession} tab */
function formatTabUrl({ pageUrl }) {
  return pageUrl.replace(/^https?:\/\//, "").replace(/\/$/, "");
}

/**
 * Returns a label that is unique even among tabs with the same title and URL.
 * @param {PageSession} tab
 */
export function formatTabLabel(tab) {
  return [formatShortId(tab.pageSessionId), tab.profile, tab.title, formatTabUrl(tab)]
    .filter(Boolean)
    .join(" · ");
}

/** @param {PageSession} tab */
export function renderTabRow(tab) {
  const loginStatus = LOGIN_STATUSES[tab.login];
  return renderRow(
    {
      key: tab.pageSessionId,
      icon: "tab",
      title: getTabTitle(tab),
      href: buildHref(["run"], { plugin: tab.pluginId }),
      details: [
        formatShortId(tab.pageSessionId),
        getPluginName(tab.pluginId),
        tab.profile,
        formatTabUrl(tab),
      ],
    },
    loginStatus && renderBadge(...loginStatus),
    renderBadge(...getTabStatus(tab)),
    tab.heldBy && renderReleaseButton(tab),
  );
}

/**
 * @param {PageSession} tab
 * @returns {Status}
 */
function getTabStatus({ connected, ready, heldBy }) {
  if (heldBy) return [t("Blocked"), "error"];
  if (!connected) return [t("Disconnected"), "neutral"];
  return ready ? [t("Ready"), "success"] : [t("Not ready"), "neutral"];
}

/** @param {PageSession | undefined} tab */
export function renderLeaseNotice(tab) {
  if (!tab?.heldBy) return null;
  const text = t("The tab accepts no calls, because its last handler has not confirmed that it stopped.");
  return renderNotice("warning", text, renderReleaseButton(tab));
}

/** @param {PageSession} tab */
function renderReleaseButton({ pageSessionId }) {
  const confirmRelease = () =>
    confirmAction(
      t("Release this tab?"),
      t(
        "The previous handler may still be running, concurrently with the next call. Reloading the tab is safer.",
      ),
      t("Release the tab"),
      () => sendCommand("free_lease", { pageSessionId }),
    );
  return renderButton(t("Release the tab"), confirmRelease, { class: "small" });
}
