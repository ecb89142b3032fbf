import { renderConfigurationCard } from "../components/configuration.js";
import { openReviewDialog, openUpdateDialog, renderPermissionList } from "../components/review.js";
import { recordOrigin } from "../components/sites.js";
import { trackDisconnectedTabs } from "../components/tab-reload.js";
import { sendCommand, sendRequest } from "../core/api.js";
import { getBotPluginStates, getPluginName } from "../core/catalog.js";
import { h } from "../core/dom.js";
import { discardFormStates, getFormState } from "../core/form-state.js";
import { getLocalizedText, t } from "../core/i18n.js";
import { watchQuery } from "../core/queries.js";
import { buildHref, navigateTo } from "../core/router.js";
import {
  renderButton,
  renderIconButton,
  renderLabelledToggle,
  renderSubmitButton,
  renderTextInput,
} from "../ui/controls.js";
import { Draft } from "../ui/draft.js";
import { getSettingFields } from "../ui/fields.js";
import { renderSettingsForm } from "../ui/form.js";
import {
  renderCard,
  renderCardBody,
  renderDefinitionList,
  renderDisclosure,
  renderPage,
  renderPluginOutput,
  renderQueryResult,
} from "../ui/layout.js";
import { confirmAction, confirmRemoval, renderForm } from "../ui/overlays.js";
import { renderAutomationCard } from "./automation.js";
import { formatPluginKind, renderEnabledToggle } from "./plugins.js";

/** @import { Route } from "../core/router.js" */
/** @import { Plugin, PluginDetail } from "../types.js" */

/** @param {Route} route */
export function renderPluginView({ segments: [, pluginId], query }) {
  const queryResult = watchQuery("get_plugin", { pluginId });
  const { summary, manifest } = queryResult.data ?? {};
  const bot = query.get("bot") ?? "default";
  const canRun = summary?.page?.enabled && summary.page.operationCount > 0;
  return renderPage(
    {
      back: [t("Plugins"), buildHref(["plugins"])],
      title: getPluginName(pluginId),
      subtitle: manifest && getLocalizedText(manifest).description,
      actions: [
        canRun && h("a.button", { href: buildHref(["run"], { plugin: pluginId }) }, t("Run an operation")),
        summary?.page &&
          h(
            "span.inline.muted",
            {},
            summary.page.enabled ? t("Enabled") : t("Disabled"),
            renderEnabledToggle(summary),
          ),
      ],
    },
    renderQueryResult(queryResult, (detail) => {
      const configurationCards = detail.summary.page
        ? [renderSitesCard(detail.summary), renderSettingsCard(detail)]
        : renderConfigurationCard(pluginId, bot);
      return h(
        "div.split",
        { key: pluginId },
        h(
          "div.stack",
          {},
          configurationCards,
          renderAutomationCard(detail.summary, { title: t("Automation"), isExpanded: true }),
        ),
        h("div.stack", {}, renderAboutCard(detail), renderPermissionsCard(detail, bot)),
      );
    }),
  );
}

/** @param {Plugin} plugin */
function renderSitesCard({ pluginId, page }) {
  const state = getFormState(["site", `plugin ${pluginId}`], () => ({
    site: "",
    get isDirty() {
      return this.site !== "";
    },
  }));
  const changeSites = (/** @type {{ add?: string[], remove?: string[] }} */ changes) =>
    trackDisconnectedTabs(() => sendCommand("change_plugin_sites", { pluginId, ...changes }));
  const { domains = [], sites = [] } = page ?? {};
  async function addSite() {
    await changeSites({ add: [state.site] });
    recordOrigin(state.site);
    state.site = "";
  }
  const renderRemovableSite = (/** @type {string} */ site) => {
    const removeSite = () => changeSites({ remove: [site] });
    return h(
      "li.chip",
      { key: site },
      site,
      renderIconButton("close", t("Remove {name}", { name: site }), removeSite),
    );
  };
  return renderCard(
    {
      title: t("Sites"),
      subtitle: t("The hosts on which the plugin may run, with your login."),
    },
    renderCardBody(
      domains.length + sites.length > 0 &&
        h(
          "ul.actions",
          {},
          domains.map((domain) => h("li.chip", {}, domain)),
          sites.map(renderRemovableSite),
        ),
      renderForm(
        `site ${pluginId}`,
        addSite,
        h(
          "div.inline",
          {},
          renderTextInput(state, "site", t("Add a site"), { placeholder: "wiki.example.com" }),
          renderSubmitButton(t("Add"), { class: "", disabled: !state.site.trim() }),
        ),
      ),
    ),
  );
}

/** @param {PluginDetail} detail */
function renderSettingsCard({ summary: { pluginId }, manifest, settings, configuredSecrets }) {
  const fields = getSettingFields(manifest.settingsSchema);
  if (fields.length === 0) return null;
  const draft = getFormState(["settings", `plugin ${pluginId}`], () => new Draft());
  const form = renderSettingsForm(draft, fields, { values: settings, secrets: configuredSecrets }, (values) =>
    trackDisconnectedTabs(() => sendCommand("save_plugin_settings", { pluginId, values })),
  );
  return renderCard({ title: t("Settings") }, renderCardBody(form));
}

/**
 * Lists what removing a plugin deletes, and the Bots that it affects.
 * @param {PluginDetail} detail
 */
function renderRemovalEffects({ summary: { pluginId, page }, settings, configuredSecrets }) {
  const botStates = page ? [] : getBotPluginStates({ pluginId });
  const botNames = botStates.flatMap(({ bot, enabled }) => (enabled ? [bot] : [])).join(", ");
  /** @type {[string, string[]][]} */
  const deletedItems = [
    [t("Sites"), page?.sites ?? []],
    [t("Settings"), Object.keys(settings)],
    [t("Secrets"), configuredSecrets],
  ];
  return [
    deletedItems.some(([, names]) => names.length > 0) && [
      h("p", {}, t("The following are deleted, and reinstalling the plugin does not restore them:")),
      renderDefinitionList(deletedItems.map(([label, names]) => [label, names.join(", ")])),
    ],
    botNames && h("p", {}, t("The plugin is disabled for these Bots: {names}.", { names: botNames })),
    !page && h("p", {}, t("Each Bot retains its configuration and secrets.")),
    h("p", {}, t("Its running calls are interrupted. History, resources and downloads are retained.")),
  ];
}

/** @param {PluginDetail} detail */
function renderAboutCard(detail) {
  const plugin = detail.summary;
  const { pluginId, version, previousVersion, source, location, commit, revision: expectedRevision } = plugin;
  const isBuiltIn = source === "builtin";
  const reviewRollback = async () =>
    openReviewDialog(await sendRequest("review_plugin_rollback", { pluginId, expectedRevision }));
  async function removePlugin() {
    await sendCommand("remove_plugin", { pluginId, expectedRevision });
    discardFormStates(`plugin ${pluginId}`);
    navigateTo(["plugins"]);
  }
  const confirmPluginRemoval = () =>
    confirmRemoval(getPluginName(pluginId), () => renderRemovalEffects(detail), removePlugin);
  const buttons = [
    !isBuiltIn && renderButton(t("Update…"), () => openUpdateDialog(plugin), { class: "small" }),
    previousVersion &&
      renderButton(t("Roll back to {version}", { version: previousVersion }), reviewRollback, {
        class: "small",
      }),
    !(isBuiltIn && plugin.page) &&
      renderButton(t("Remove"), confirmPluginRemoval, { class: "small ghost destructive" }),
  ].filter(Boolean);
  return renderCard(
    { title: t("About") },
    renderCardBody(
      renderDefinitionList([
        ["ID", h("code", {}, pluginId)],
        [t("Version"), version],
        [t("Offers"), formatPluginKind(plugin)],
        [t("Source"), isBuiltIn ? t("Built in") : location],
        [t("Commit"), commit && h("code", { title: commit }, commit.slice(0, 12))],
      ]),
      buttons.length > 0 && h("div.actions", {}, buttons),
      plugin.page && renderDisclosure(`log ${pluginId}`, t("Recent output"), () => renderJournal(pluginId)),
    ),
  );
}

/** @param {string} pluginId */
function renderJournal(pluginId) {
  return renderQueryResult(watchQuery("read_plugin_journal", { pluginId }), (journalLines) =>
    renderPluginOutput(journalLines.map((line) => line.text).join("\n")),
  );
}

/**
 * @param {PluginDetail} detail
 * @param {string} bot
 */
function renderPermissionsCard({ summary: { pluginId, page, source }, permissions }, bot) {
  const state = page || source === "builtin" ? null : watchQuery("get_bot_plugin", { bot, pluginId }).data;
  const setConfinement = (/** @type {boolean} */ confined) =>
    sendCommand("set_plugin_confinement", { pluginId, confined });
  const toggleConfinement = (/** @type {boolean} */ confined) =>
    confined
      ? setConfinement(true)
      : confirmAction(
          t("Disable confinement?"),
          t("The plugin will be able to access all your files and start processes."),
          t("Disable"),
          () => setConfinement(false),
        );
  return renderCard(
    { title: t("Permissions") },
    renderCardBody(
      renderPermissionList(permissions),
      state &&
        renderLabelledToggle(t("Confined to its own directory"), state.confined, toggleConfinement, {
          id: "confined",
        }),
    ),
  );
}
