// The QR login dialog. The host encodes the login URL as a bit matrix, so no third party receives the URL.

import { requireHostError, sendCommand, sendRequest } from "../core/api.js";
import { h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { waitMilliseconds } from "../core/queries.js";
import { scheduleRender } from "../core/renderer.js";
import { renderButton } from "../ui/controls.js";
import { renderError, renderNotice } from "../ui/layout.js";
import { openDialog } from "../ui/overlays.js";

/** @import { BotPlugin, Login } from "../types.js" */
/** @import { Status } from "../ui/layout.js" */

/** The login status poll interval, equal to the minimum interval at which the host polls the plugin. */
const POLL_INTERVAL_MS = 2000;

/** @type {Record<Login["status"], Status>} */
const STATUSES = {
  waiting: [t("Scan this code with the site's app."), "neutral"],
  scanned: [t("Scanned. Confirm the login on your phone."), "info"],
  saving: [t("Saving the login…"), "info"],
  connected: [t("Logged in. The login is saved with this Bot's secrets."), "success"],
  expired: [t("The code has expired."), "warning"],
  cancelled: [t("The login was cancelled."), "neutral"],
  conflict: [t("The plugin or its configuration changed during the login, so nothing was saved."), "warning"],
  failed: [t("The login failed."), "error"],
  save_unknown: [t("The login may or may not have been saved. Check the configuration."), "warning"],
};

/** @param {BotPlugin} state */
export async function openLoginDialog({ bot, pluginId, revision, manifestHash }) {
  let login = await sendCommand("start_login", { bot, pluginId, expectedRevision: revision, manifestHash });
  const loginId = login.id;
  const { rows } = await sendRequest("get_login_qr", { loginId });
  let isOpen = true;
  const isAwaitingScan = () => login.status === "waiting" || login.status === "scanned";
  const isLoginActive = () => isAwaitingScan() || login.status === "saving";

  /** @param {() => void} closeDialog */
  function renderLogin(closeDialog) {
    const [text, severity] = STATUSES[login.status];
    const restartLogin = async () => {
      await openLoginDialog(await sendRequest("get_bot_plugin", { bot, pluginId }));
      closeDialog();
    };
    return [
      isAwaitingScan() && renderQrCode(rows),
      renderNotice(severity, [login.account && h("p.title", {}, login.account.name), h("p", {}, text)]),
      login.status === "failed" && renderError(login.error),
      !isLoginActive() &&
        h(
          "footer",
          {},
          login.status === "connected"
            ? renderButton(t("Done"), closeDialog)
            : renderButton(t("Try again"), restartLogin),
        ),
    ];
  }

  async function pollLogin() {
    while (isOpen && isLoginActive()) {
      login = await sendRequest("poll_login", { loginId }).catch((error) => ({
        id: loginId,
        status: "failed",
        error: requireHostError(error),
      }));
      scheduleRender();
      await waitMilliseconds(POLL_INTERVAL_MS);
    }
  }

  function stopLogin() {
    isOpen = false;
    if (isAwaitingScan()) sendRequest("cancel_login", { loginId }).catch(requireHostError);
  }

  openDialog({
    title: t("Log in by QR code"),
    class: "narrow",
    renderContent: renderLogin,
    onClose: stopLogin,
  });
  pollLogin();
}

/** @param {string[]} rows Strings of `0` and `1`, where `1` is a dark module. */
function renderQrCode(rows) {
  const pathSegments = rows.flatMap((row, y) =>
    [...row.matchAll(/1+/g)].map(({ 0: run, index }) => `M${index} ${y}h${run.length}v1H${index}z`),
  );
  const props = { viewBox: `0 0 ${rows.length} ${rows.length}`, role: "img", "aria-label": t("QR code") };
  return h("svg.qr", props, h("path", { d: pathSegments.join("") }));
}
