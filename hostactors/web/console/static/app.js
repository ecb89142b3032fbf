// The entry point: renders the sidebar and the current view, and handles navigation and keyboard shortcuts.

import { getPendingApprovals } from "./components/approvals.js";
import { openPalette } from "./components/palette.js";
import { recordOrigin } from "./components/sites.js";
import { renderReloadNotices } from "./components/tab-reload.js";
import { getTabs } from "./components/tabs.js";
import { connection, unlockConsole } from "./core/api.js";
import { h } from "./core/dom.js";
import { createListener } from "./core/events.js";
import { language, t } from "./core/i18n.js";
import { applyTheme } from "./core/preferences.js";
import { refreshVersions, subscribeToChanges } from "./core/queries.js";
import { callAfterRender, mountApp, scheduleRender } from "./core/renderer.js";
import { buildHref, parseRoute, recordNavigation } from "./core/router.js";
import { renderIcon } from "./ui/icons.js";
import {
  renderCopyableText,
  renderEmptyState,
  renderInlineCode,
  renderNotice,
  renderPage,
} from "./ui/layout.js";
import { closeDialogs, renderOverlays, showErrorToast } from "./ui/overlays.js";
import { renderAutomationView } from "./views/automation.js";
import { renderBotsView } from "./views/bots.js";
import { renderExecutionView } from "./views/execution.js";
import { renderBatchView, renderHistoryView } from "./views/history.js";
import { renderHomeView } from "./views/home.js";
import { renderPluginView } from "./views/plugin.js";
import { renderPluginsView } from "./views/plugins.js";
import { renderDownloadsView, renderResourcesView } from "./views/resources.js";
import { renderRunView } from "./views/run.js";
import { renderSettingsView } from "./views/settings.js";

/** @import { Child } from "./core/dom.js" */
/** @import { Route } from "./core/router.js" */
/** @import { IconName } from "./ui/icons.js" */
/** @typedef {(route: Route) => Child} View */

/** @type {{ path: string, label: string, icon: IconName, view: View, detail?: View }[]} */
const SECTIONS = [
  { path: "", label: t("Home"), icon: "home", view: renderHomeView },
  { path: "run", label: t("Run"), icon: "run", view: renderRunView },
  {
    path: "history",
    label: t("History"),
    icon: "history",
    view: renderHistoryView,
    detail: renderExecutionView,
  },
  { path: "resources", label: t("Resources"), icon: "resources", view: renderResourcesView },
  { path: "downloads", label: t("Downloads"), icon: "download", view: renderDownloadsView },
  { path: "plugins", label: t("Plugins"), icon: "plugin", view: renderPluginsView, detail: renderPluginView },
  { path: "bots", label: t("Bots"), icon: "bot", view: renderBotsView },
  { path: "automation", label: t("Automation"), icon: "shield", view: renderAutomationView },
  { path: "settings", label: t("Settings"), icon: "settings", view: renderSettingsView },
];
const UNLOCK_LINK_PATTERN = /^#code=(.*)/;

const openCommandPalette = () =>
  openPalette(SECTIONS.map((section) => ({ ...section, href: buildHref([section.path]) })));

function renderApp() {
  if (connection.state === "locked") return renderLockScreen();
  const route = parseRoute();
  const [path = "", id] = route.segments;
  const section = SECTIONS.find((candidate) => candidate.path === (path === "batches" ? "history" : path));
  const view =
    path === "batches"
      ? renderBatchView
      : ((id ? section?.detail : null) ?? section?.view ?? renderNotFoundView);

  for (const tab of getTabs()) recordOrigin(tab.pageUrl);
  const approvalCount = getPendingApprovals().length;
  const title = `${approvalCount ? `(${approvalCount}) ` : ""}${section ? `${section.label} · ` : ""}hostactors`;
  if (document.title !== title) document.title = title;
  return [
    h(
      "button.button.skip",
      { type: "button", onclick: () => document.querySelector("main")?.focus() },
      t("Skip to the content"),
    ),
    renderSidebar(section, approvalCount),
    h(
      "main.stack",
      { key: buildHref(route.segments), tabindex: -1, onMount: focusView },
      h(
        "div.stack.banners",
        {},
        connection.state === "disconnected" && renderDisconnectedNotice(),
        renderReloadNotices(),
      ),
      view(route),
    ),
    renderOverlays(),
  ];
}

/**
 * @param {(typeof SECTIONS)[number] | undefined} currentSection
 * @param {number} approvalCount The number of calls that are awaiting approval.
 */
function renderSidebar(currentSection, approvalCount) {
  const links = SECTIONS.map((section) =>
    h(
      "a",
      { href: buildHref([section.path]), "aria-current": section === currentSection ? "page" : null },
      renderIcon(section.icon),
      h("span.grow", {}, section.label),
      section.path === "automation" &&
        approvalCount > 0 &&
        h("span.count", { title: t("Waiting for your approval") }, approvalCount),
    ),
  );
  const shortcutLabel = navigator.userAgent.includes("Mac") ? "⌘K" : "Ctrl K";
  return h(
    "aside.sidebar",
    {},
    renderBrand(),
    h(
      "button.palette-button",
      { type: "button", onclick: openCommandPalette },
      renderIcon("search"),
      h("span.grow", {}, t("Go to…")),
      h("kbd", {}, shortcutLabel),
    ),
    h("nav", { "aria-label": t("Sections") }, links),
  );
}

function renderDisconnectedNotice() {
  return renderNotice(
    "error",
    renderInlineCode(
      t("The host is not responding, so this page may be out of date. Run `hostactors console` to start it."),
    ),
  );
}

function renderBrand() {
  return h("div.brand", {}, h("img", { src: "icon.svg", alt: "" }), "hostactors");
}

function renderLockScreen() {
  document.title = "hostactors";
  const reason = connection.isLinkRejected
    ? t("The link has already been used or has expired.")
    : t("The console is locked.");
  return h(
    "main.locked",
    {},
    h(
      "div.card.stack",
      {},
      renderBrand(),
      h("h1", {}, reason),
      h("p.muted", {}, t("Run this command in a terminal to get an unlock link:")),
      renderCopyableText("hostactors console"),
    ),
  );
}

function renderNotFoundView() {
  return renderPage(
    { title: t("Not found") },
    renderEmptyState("search", t("No console page has this URL.")),
  );
}

/**
 * Scrolls a newly mounted view to the top, and moves the focus there for keyboard and screen reader users.
 * @param {HTMLElement} main
 */
function focusView(main) {
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
}

/** @param {KeyboardEvent} event */
function handleShortcut(event) {
  if (connection.state === "locked" || document.querySelector("dialog")) return;
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  const isPaletteShortcut = event.key === "k" && (event.ctrlKey || event.metaKey);
  if (!isPaletteShortcut && (event.key !== "/" || isTyping)) return;
  event.preventDefault();
  const searchInput = document.querySelector("input[type=search]");
  if (!isPaletteShortcut && searchInput instanceof HTMLElement) searchInput.focus();
  else openCommandPalette();
}

/**
 * If the fragment is an unlock link, replaces it with `returnHash` and redeems its code.
 * @param {string} returnHash
 */
async function redeemUnlockLink(returnHash) {
  const code = UNLOCK_LINK_PATTERN.exec(location.hash)?.[1];
  if (code === undefined) return;
  history.replaceState(null, "", returnHash);
  await unlockConsole(code);
}

/** @param {HashChangeEvent} event */
async function handleNavigation({ oldURL }) {
  const previousHash = new URL(oldURL).hash || buildHref([]);
  // Unlocking does not reload the page, so the forms retain their input.
  await redeemUnlockLink(previousHash);
  const scrollTop = recordNavigation(previousHash);
  if (scrollTop > 0) callAfterRender(() => scrollTo(0, scrollTop));
  closeDialogs();
  scheduleRender();
}

applyTheme();
document.documentElement.lang = language;
history.scrollRestoration = "manual";

await redeemUnlockLink(buildHref([]));
addEventListener("keydown", handleShortcut);
addEventListener("hashchange", handleNavigation);
await refreshVersions();
subscribeToChanges();
mountApp({ render: renderApp, createListener: (handler) => createListener(handler, showErrorToast) });
