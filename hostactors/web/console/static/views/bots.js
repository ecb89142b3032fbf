import { BOT_PLUGIN_STATUSES } from "../components/configuration.js";
import { renderJobsCard } from "../components/jobs.js";
import { sendCommand } from "../core/api.js";
import { getPluginName, getUnreviewedStates } from "../core/catalog.js";
import { h } from "../core/dom.js";
import { discardFormStates } from "../core/form-state.js";
import { t } from "../core/i18n.js";
import { watchQuery } from "../core/queries.js";
import { buildHref, getOffset } from "../core/router.js";
import { renderButton, renderIconButton } from "../ui/controls.js";
import { openFieldsDialog } from "../ui/form.js";
import { renderBadge, renderPage, renderQueryResult, renderRow, renderRows } from "../ui/layout.js";
import { confirmAction, confirmRemoval } from "../ui/overlays.js";

/** @import { Route } from "../core/router.js" */
/** @import { Bot } from "../types.js" */

/** @param {Route} route */
export function renderBotsView({ query }) {
  return renderPage(
    {
      title: t("Bots"),
      subtitle: t("A Bot is a named set of session plugins, with its own configuration and secrets."),
      actions: renderButton(t("Add a Bot…"), openAddBotDialog, { class: "primary" }),
    },
    renderQueryResult(watchQuery("list_bots"), (bots) =>
      h("div.card", {}, renderRows(bots.map(renderBotRow))),
    ),
    renderJobsCard(getOffset(query)),
  );
}

/** @param {Bot} bot */
function renderBotRow({ name: bot, enabledPlugins, hasTelegramToken }) {
  const unreviewedIds = getUnreviewedStates({ bot }).map(({ pluginId }) => pluginId);
  const links = enabledPlugins.map((id) =>
    h(
      "a",
      { href: buildHref(["plugins", id], { bot }) },
      getPluginName(id),
      unreviewedIds.includes(id) && ` (${t("Needs review")})`,
    ),
  );
  const confirmBotRemoval = () =>
    confirmRemoval(bot, t("Its configurations and secrets are erased."), async () => {
      await sendCommand("remove_bot", { bot });
      discardFormStates(`bot ${bot}`);
    });
  const confirmTokenErasure = () =>
    confirmAction(
      t("Erase the Telegram token of {name}?", { name: bot }),
      t("Its jobs can no longer send files to a chat."),
      t("Erase"),
      () => sendCommand("set_telegram_token", { bot }),
    );
  return renderRow(
    { key: bot, icon: "bot", title: bot, details: links.length > 0 ? links : [t("No plugin is enabled")] },
    unreviewedIds.length > 0 && renderBadge(...BOT_PLUGIN_STATUSES.needs_review),
    hasTelegramToken && renderBadge(t("Token saved"), "success"),
    renderButton(t("Telegram token…"), () => openTokenDialog(bot), { class: "small" }),
    hasTelegramToken && renderButton(t("Erase token…"), confirmTokenErasure, { class: "small" }),
    bot !== "default" && renderIconButton("trash", t("Remove {name}", { name: bot }), confirmBotRemoval),
  );
}

function openAddBotDialog() {
  openFieldsDialog({
    title: t("Add a Bot"),
    submitLabel: t("Add"),
    fields: [{ key: "name", label: t("Name"), kind: "text", required: true, isTrimmed: true }],
    onSubmit: ({ name }) => sendCommand("add_bot", { name }),
  });
}

/** @param {string} bot */
function openTokenDialog(bot) {
  openFieldsDialog({
    title: t("Telegram token"),
    submitLabel: t("Save"),
    description: t("Jobs use the token to send files to a chat. It is never displayed again."),
    fields: [
      {
        key: "token",
        label: t("Telegram token"),
        kind: "text",
        required: true,
        secret: true,
        isTrimmed: true,
      },
    ],
    onSubmit: ({ token }) => sendCommand("set_telegram_token", { bot, token }),
  });
}
