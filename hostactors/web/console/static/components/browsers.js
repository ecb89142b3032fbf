// The status of the DevTools, extension and proxy routes, and extension pairing.

import { sendCommand } from "../core/api.js";
import { h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { watchQuery } from "../core/queries.js";
import { renderButton, renderIconButton } from "../ui/controls.js";
import {
  renderBadge,
  renderCard,
  renderCopyableText,
  renderInlineCode,
  renderQueryResult,
  renderRow,
  renderRows,
} from "../ui/layout.js";
import { confirmRemoval, openDialog } from "../ui/overlays.js";

/** @import { Child } from "../core/dom.js" */
/** @import { RouteState } from "../types.js" */
/** @import { Status } from "../ui/layout.js" */

/** @type {Record<string, Status | undefined>} Any other state is an error, described by the route's `problem`. */
const STATES = {
  off: [t("Off"), "neutral"],
  idle: [t("Starts when needed"), "neutral"],
  starting: [t("Connecting"), "info"],
  syncing: [t("Connecting"), "info"],
  connected: [t("Connected"), "success"],
  listening: [t("Ready"), "success"],
  disconnected: [t("Disconnected"), "neutral"],
};

export function renderBrowsersCard() {
  const actions = renderButton(t("Pair the extension…"), openPairingDialog, { class: "small" });
  return renderCard(
    { title: t("Browsers"), subtitle: t("The routes through which the host connects to tabs."), actions },
    renderQueryResult(watchQuery("route_status"), ({ devtools, extension, proxy }) =>
      renderRows([
        renderRouteRow(t("The host's browser"), devtools.endpoint || devtools.browser, devtools),
        ...extension.profiles.map((profile) =>
          renderRouteRow(profile.label, t("Extension"), profile, renderUnpairButton(profile.label)),
        ),
        proxy.port > 0 && renderRouteRow(t("Proxy"), `127.0.0.1:${proxy.port}`, proxy),
      ]),
    ),
  );
}

/**
 * @param {string} title
 * @param {string} detail
 * @param {RouteState} route
 * @param {Child} [action]
 */
function renderRouteRow(title, detail, { state, problem }, action) {
  const problemNote = problem && h("p.note.error", {}, renderInlineCode(problem));
  const status = STATES[state] ?? [t("Error"), "error"];
  return renderRow(
    { key: title, icon: "tab", title, details: [detail], below: problemNote },
    renderBadge(...status),
    action,
  );
}

/** @param {string} profile */
function renderUnpairButton(profile) {
  const confirmUnpair = () =>
    confirmRemoval(profile, t("Its tabs are disconnected immediately."), () =>
      sendCommand("revoke_extension", { profile }),
    );
  return renderIconButton("trash", t("Remove {name}", { name: profile }), confirmUnpair);
}

async function openPairingDialog() {
  const { folder: directory, code, validMinutes } = await sendCommand("pair_extension");
  const steps = [
    t("Open `chrome://extensions` and switch on Developer mode."),
    t("Press Load unpacked, and choose this directory:"),
    t("Open the extension's Details, and switch on Allow User Scripts."),
    t("Click the extension in the toolbar, and paste this code within {minutes} minutes:", {
      minutes: validMinutes,
    }),
  ];
  const copyableValues = ["", directory, "", code];
  const renderStep = (/** @type {string} */ text, /** @type {number} */ index) =>
    h(
      "li",
      {},
      h("p", {}, renderInlineCode(text)),
      copyableValues[index] && renderCopyableText(copyableValues[index]),
    );
  openDialog({
    title: t("Pair your browser"),
    renderContent: () => h("ol.numbered", {}, steps.map(renderStep)),
  });
}
