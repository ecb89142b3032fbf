// Selects the tab in which an operation runs. Tabs can be logged in to different accounts, so a selection is
// never replaced automatically: if the selected tab becomes unavailable, the user must select one again.

import { findPlugin } from "../core/catalog.js";
import { h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { watchQuery } from "../core/queries.js";
import { buildHref } from "../core/router.js";
import { renderButton } from "../ui/controls.js";
import { renderNotice } from "../ui/layout.js";
import { openSiteDialog } from "./sites.js";
import { formatTabLabel, getTabs, renderLeaseNotice } from "./tabs.js";

/** @import { Effect } from "../types.js" */
/** @import { OperationForm } from "./operation-form.js" */
/** @typedef {Record<string, string | null>} UnavailableReasons By page session ID. Null if the tab is eligible. */

/** @type {Record<string, string>} */
const REASON_LABELS = {
  login: t("not logged in"),
  unready: t("not ready"),
  elsewhere: t("unsupported URL"),
  unhandled: t("no handler for this operation"),
  disconnected: t("disconnected"),
};

/**
 * Returns the ID of the tab that `form` sends calls to, or undefined if the user must select one.
 * Without a selection, the only eligible tab is used. For an operation that writes, it becomes the selection.
 * @param {OperationForm} form
 * @param {UnavailableReasons} reasons
 * @param {Effect[]} effects
 */
export function resolveTabId(form, reasons, effects) {
  const eligibleIds = Object.keys(reasons).filter((id) => !reasons[id]);
  if (form.selectedTabId) {
    form.isSelectionLost ||= !eligibleIds.includes(form.selectedTabId);
    return form.isSelectionLost ? undefined : form.selectedTabId;
  }
  if (eligibleIds.length !== 1) return undefined;
  if (effects.includes("page")) form.selectTab(eligibleIds[0]);
  return eligibleIds[0];
}

/**
 * Returns the selection of `form`, with its `select` element and any notice about it.
 * @param {OperationForm} form
 * @param {Effect[]} effects
 */
export function watchTabSelection(form, effects) {
  const { pluginId, operationId, bot } = form.target;
  if (bot) return { isReady: true };
  const { data: reasons } = watchQuery("get_page_obstacles", { pluginId, operationId });
  if (!reasons) return { isReady: false };

  const tabId = resolveTabId(form, reasons, effects);
  const tabs = getTabs().filter((tab) => tab.pageSessionId in reasons);
  const eligibleTabs = tabs.filter((tab) => !reasons[tab.pageSessionId]);
  const reasonLabels = tabs.map((tab) => REASON_LABELS[reasons[tab.pageSessionId] ?? ""]);
  const options = tabs.map((tab, index) => {
    const id = tab.pageSessionId;
    const label = [reasonLabels[index], formatTabLabel(tab)].filter(Boolean).join(" · ");
    return h("option", { key: id, value: id, disabled: Boolean(reasons[id]) }, label);
  });
  const selector = h(
    "select",
    { value: tabId ?? "", onchange: (event) => form.selectTab(event.target.value) },
    !tabId && h("option", { value: "" }, t("Choose…")),
    options,
  );
  const selectedTab = tabs.find((tab) => tab.pageSessionId === tabId);

  let notice = renderLeaseNotice(selectedTab);
  if (eligibleTabs.length === 0) notice = renderNoTabNotice(pluginId, reasonLabels[0]);
  else if (form.isSelectionLost) {
    notice = renderNotice(
      "warning",
      t("The selected tab was closed, reloaded or logged out. Select a tab again."),
    );
  }
  return {
    isReady: Boolean(tabId),
    tabId,
    // Without `--page`, the shell would use the only eligible tab.
    shellTabId: tabs.length > 1 || form.isSelectionLost ? form.selectedTabId || tabId : undefined,
    selector:
      eligibleTabs.length > 0 &&
      h(
        "div.field.grow",
        {},
        h("label.field", {}, t("Tab"), selector),
        selectedTab && tabs.length > 1 && h("p.note", {}, formatTabLabel(selectedTab)),
      ),
    notice,
  };
}

/**
 * @param {string} pluginId
 * @param {string} [reason] Why the plugin's open tab is unavailable, if it has one.
 */
function renderNoTabNotice(pluginId, reason) {
  if (reason)
    return renderNotice("warning", t("The open tab cannot run this operation: {reason}.", { reason }));
  const [hostPattern] = findPlugin(pluginId)?.hosts ?? [];
  if (!hostPattern) {
    const link = h("a.button.small", { href: buildHref(["plugins", pluginId]) }, t("Add a site"));
    return renderNotice("warning", t("This plugin has no sites."), link);
  }
  const openButton = renderButton(t("Open a site"), () => openSiteDialog(hostPattern, pluginId), {
    class: "small",
  });
  return renderNotice("warning", t("No open tab runs this plugin."), openButton);
}
