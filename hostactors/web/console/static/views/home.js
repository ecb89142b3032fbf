import { renderApprovalsCard } from "../components/approvals.js";
import { BOT_PLUGIN_STATUSES } from "../components/configuration.js";
import { renderRunningRow } from "../components/execution.js";
import { isJobActive, renderJobRow } from "../components/jobs.js";
import { renderDownloadRow } from "../components/resources.js";
import { GENERIC_PLUGIN_ID, openSite, openSiteDialog } from "../components/sites.js";
import { getTabs, renderTabRow } from "../components/tabs.js";
import { getInstalledPlugins, getPagePlugins, getPluginName } from "../core/catalog.js";
import { h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { watchQuery } from "../core/queries.js";
import { getViewState } from "../core/renderer.js";
import { buildHref } from "../core/router.js";
import { renderButton, renderSubmitButton, renderTextInput } from "../ui/controls.js";
import { renderIcon } from "../ui/icons.js";
import {
  renderBadge,
  renderCard,
  renderCopyableText,
  renderEmptyState,
  renderInlineCode,
  renderNotice,
  renderPage,
  renderRow,
  renderRows,
} from "../ui/layout.js";
import { renderForm } from "../ui/overlays.js";
import { renderHistoryRow } from "./history.js";
import { formatPluginKind, getPluginHref, getPluginStatus } from "./plugins.js";

/** @import { Child } from "../core/dom.js" */
/** @import { PageSession, Plugin } from "../types.js" */

const CARD_ROWS_MAX = 8;
const RECENT_CALLS_MAX = 5;

export function renderHomeView() {
  const tabs = getTabs();
  const recentCalls = watchQuery("list_plugin_executions", { limit: RECENT_CALLS_MAX }).data;
  const isHistoryEmpty = recentCalls?.total === 0;
  return renderPage(
    { title: t("Home"), subtitle: t("Your plugins, the tabs that they run in, and what they are doing.") },
    renderFaults(),
    renderApprovalsCard(),
    isHistoryEmpty && renderOnboardingCard(tabs),
    h(
      "div.split",
      {},
      h(
        "div.stack",
        {},
        !isHistoryEmpty && renderRunningCard(),
        renderCard(
          {
            title: t("Connected tabs"),
            actions: renderButton(t("Open a site"), () => openSiteDialog(), { class: "small" }),
          },
          renderRows(
            tabs.map(renderTabRow),
            renderEmptyState(
              "tab",
              t("No tab is connected"),
              t("A tab is listed here when a plugin runs in it."),
            ),
          ),
        ),
        recentCalls &&
          !isHistoryEmpty &&
          renderCard(
            { title: t("Latest calls"), actions: h("a", { href: buildHref(["history"]) }, t("History")) },
            renderRows(recentCalls.items.map(renderHistoryRow)),
          ),
      ),
      renderPluginsCard(tabs),
    ),
  );
}

function renderFaults() {
  const fault = watchQuery("get_status").data?.storageFault;
  const routes = Object.values(watchQuery("route_status").data ?? {});
  return [
    fault &&
      renderNotice("error", [
        h("p.title", {}, t("A write to the database failed. Free some disk space.")),
        h("p", {}, fault),
      ]),
    routes.map((route) => route.problem && renderNotice("warning", renderInlineCode(route.problem))),
  ];
}

/** @param {PageSession[]} tabs */
function renderOnboardingCard(tabs) {
  const state = getViewState("first site", () => ({ address: "https://en.wikipedia.org" }));
  const tab = tabs.find((candidate) => candidate.ready && candidate.operations.length > 0);
  const operationHref = tab ? buildHref(["run", tab.pluginId, tab.operations[0]]) : buildHref(["run"]);
  const genericPlugin = getPagePlugins().find((plugin) => plugin.id === GENERIC_PLUGIN_ID);
  const siteForm = renderForm(
    "first site",
    () => openSite(state.address),
    h(
      "div.inline",
      {},
      renderTextInput(state, "address", t("URL")),
      renderSubmitButton(t("Open"), tab ? { class: "" } : {}),
    ),
  );
  return renderCard(
    { title: t("Make your first call"), subtitle: t("Three steps from a browser tab to a typed operation.") },
    h(
      "ol.steps",
      {},
      renderOnboardingStep(
        Boolean(tab),
        t("Open a site"),
        t("Wikipedia needs no setup. For another site, install its plugin."),
        [
          siteForm,
          genericPlugin &&
            h(
              "a.note",
              { href: buildHref(["plugins", genericPlugin.id]) },
              t("Or read any site with the built-in plugin"),
            ),
        ],
      ),
      renderOnboardingStep(
        false,
        t("Run an operation"),
        t("Fill in a form, and see what the page returns."),
        h("div", {}, h("a.button", { href: operationHref, class: tab && "primary" }, t("Run an operation"))),
      ),
      renderOnboardingStep(
        false,
        t("Connect an agent"),
        t("Give this command to any MCP client."),
        renderCopyableText("hostactors mcp --stdio"),
      ),
    ),
  );
}

/**
 * @param {boolean} isCompleted
 * @param {string} title
 * @param {string} hint
 * @param {Child} content
 */
function renderOnboardingStep(isCompleted, title, hint, content) {
  return h(
    "li",
    { class: isCompleted && "done" },
    h("span.marker", {}, isCompleted && [renderIcon("check"), h("span.visually-hidden", {}, t("Done"))]),
    h("h3", {}, title),
    h("p.muted", {}, hint),
    content,
  );
}

function renderRunningCard() {
  const unfinishedExecutions = watchQuery("list_unfinished_executions").data ?? [];
  const calls = unfinishedExecutions.filter((execution) => execution.waitingFor !== "approval");
  const downloads = watchQuery("list_active_downloads").data ?? [];
  const jobs = watchQuery("list_jobs", { limit: CARD_ROWS_MAX }).data?.items.filter(isJobActive) ?? [];
  const hiddenCount = calls.length - CARD_ROWS_MAX;
  return renderCard(
    {
      title: t("Running"),
      actions:
        hiddenCount > 0 &&
        h("a", { href: buildHref(["history"]) }, t("{count} more", { count: hiddenCount })),
    },
    renderRows(
      [
        ...calls.slice(0, CARD_ROWS_MAX).map(renderRunningRow),
        ...downloads.map(renderDownloadRow),
        ...jobs.map(renderJobRow),
      ],
      h("p.body.muted", {}, t("Nothing is running.")),
    ),
  );
}

/** @param {PageSession[]} tabs */
function renderPluginsCard(tabs) {
  const isInUse = (/** @type {string} */ id) => tabs.some((tab) => tab.pluginId === id);
  const needsReview = (/** @type {Plugin} */ plugin) =>
    getPluginStatus(plugin) === BOT_PLUGIN_STATUSES.needs_review;
  const getPriority = (/** @type {Plugin} */ plugin) =>
    needsReview(plugin) ? 2 : Number(isInUse(plugin.pluginId));
  const plugins = getInstalledPlugins().toSorted(
    (leftPlugin, rightPlugin) => getPriority(rightPlugin) - getPriority(leftPlugin),
  );
  const rowNodes = plugins.slice(0, CARD_ROWS_MAX).map((plugin) => {
    const id = plugin.pluginId;
    const status = getPluginStatus(plugin);
    return renderRow(
      {
        key: id,
        icon: plugin.page ? "plugin" : "bot",
        title: getPluginName(id),
        href: getPluginHref(plugin),
        details: [formatPluginKind(plugin)],
      },
      isInUse(id) ? renderBadge(t("In use"), "success") : status && renderBadge(...status),
    );
  });
  const allPluginsLink = h(
    "a",
    { href: buildHref(["plugins"]) },
    t("All {count}", { count: plugins.length }),
  );
  return renderCard({ title: t("Plugins"), actions: allPluginsLink }, renderRows(rowNodes));
}
