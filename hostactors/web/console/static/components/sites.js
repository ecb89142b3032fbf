// Opens a site in the host's browser, and offers to add it to a plugin if none runs there.

import { sendCommand } from "../core/api.js";
import { getPagePlugins, getPluginName } from "../core/catalog.js";
import { h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { renderSelect } from "../ui/controls.js";
import { openFieldsDialog } from "../ui/form.js";
import { openFormDialog, showToast } from "../ui/overlays.js";
import { trackDisconnectedTabs } from "./tab-reload.js";

/** @import { Choices } from "../ui/controls.js" */

export const GENERIC_PLUGIN_ID = "builtin.page";
const LOOPBACK_PATTERN = /^(127(\.\d+){3}|(.+\.)?localhost|\[::1\])$/;

/**
 * Stores the origin of `url` if it has a non-default scheme or port, which a plugin's host pattern lacks.
 * @param {string} url
 */
export function recordOrigin(url) {
  const { origin, hostname } = URL.parse(url) ?? {};
  if (!origin?.startsWith("http") || origin === `https://${hostname}`) return;
  if (localStorage.getItem(`origin ${hostname}`) !== origin)
    localStorage.setItem(`origin ${hostname}`, origin);
}

/**
 * @param {string} [hostPattern] A plugin's host pattern, such as `*.example.com`, from which a URL is suggested.
 * @param {string} [pluginId] The plugin to preselect if the site must be added to one.
 */
export function openSiteDialog(hostPattern = "", pluginId = undefined) {
  openFieldsDialog({
    title: t("Open a site"),
    submitLabel: t("Open"),
    description: t("The site opens in the host's browser, where you can log in."),
    fields: [{ key: "url", label: t("URL"), kind: "text", required: true, placeholder: "https://" }],
    initialValues: { url: hostPattern && suggestUrl(hostPattern.replace(/^\*\./, "www.")) },
    onSubmit: ({ url }) => openSite(url, pluginId),
  });
}

/**
 * @param {string} url
 * @param {string} [pluginId] The plugin to preselect if the site must be added to one.
 */
export async function openSite(url, pluginId = GENERIC_PLUGIN_ID) {
  const { origin, headless, plugins } = await sendCommand("open_page", { url });
  recordOrigin(origin);
  if (plugins.length === 0) openAddSiteDialog(url, pluginId);
  else if (headless)
    showToast(t("Opened in the host's headless browser. No window is shown, so you cannot log in there."));
  else showToast(t("Opened in the host's browser."));
}

/** @param {string} hostname */
function suggestUrl(hostname) {
  const defaultUrl = LOOPBACK_PATTERN.test(hostname) ? `http://${hostname}:` : `https://${hostname}`;
  return localStorage.getItem(`origin ${hostname}`) ?? defaultUrl;
}

/**
 * @param {string} url
 * @param {string} pluginId The preselected plugin.
 */
function openAddSiteDialog(url, pluginId) {
  openFormDialog({
    title: t("No plugin runs on that site"),
    submitLabel: t("Add the site"),
    renderContent() {
      const choices = /** @type {Choices} */ (getPagePlugins().map(({ id }) => [id, getPluginName(id)]));
      return [
        h(
          "p",
          {},
          t("Add {url} to a plugin to let it run there with your login, or install a plugin for the site.", {
            url,
          }),
        ),
        h(
          "label.field",
          {},
          t("Plugin"),
          renderSelect(choices, pluginId, (id) => (pluginId = id), {}),
        ),
      ];
    },
    async onSubmit() {
      await trackDisconnectedTabs(() => sendCommand("change_plugin_sites", { pluginId, add: [url] }));
      // `open_page` reloads a tab that has no session of a matching plugin.
      await sendCommand("open_page", { url });
      showToast(t("The site was added."));
    },
  });
}
