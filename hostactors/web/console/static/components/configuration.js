// The editor for one Bot's configuration of a session plugin.

import { requireHostError, sendCommand, sendRequest } from "../core/api.js";
import { getBotPluginStates } from "../core/catalog.js";
import { h } from "../core/dom.js";
import { getFormState } from "../core/form-state.js";
import { t } from "../core/i18n.js";
import { watchQuery } from "../core/queries.js";
import { getViewState } from "../core/renderer.js";
import { buildHref, updateQuery } from "../core/router.js";
import { TransientStatus } from "../core/status.js";
import { renderButton, renderLabelledToggle, renderSelect, renderSubmitButton } from "../ui/controls.js";
import { Draft } from "../ui/draft.js";
import { getBotFields } from "../ui/fields.js";
import { finishSaving, renderDiscardButton, renderFields } from "../ui/form.js";
import {
  renderBadge,
  renderCard,
  renderCardBody,
  renderDisclosure,
  renderError,
  renderErrorText,
  renderNotice,
  renderPluginOutput,
  renderQueryResult,
} from "../ui/layout.js";
import { renderForm } from "../ui/overlays.js";
import { openLoginDialog } from "./login.js";

/** @import { Child } from "../core/dom.js" */
/** @import { BotPlugin, CommandResults } from "../types.js" */
/** @import { Choices } from "../ui/controls.js" */
/** @import { Status } from "../ui/layout.js" */

/** @type {Record<BotPlugin["runtime"]["status"], Status>} */
export const BOT_PLUGIN_STATUSES = {
  disabled: [t("Disabled"), "neutral"],
  needs_review: [t("Needs review"), "warning"],
  error: [t("Error"), "error"],
  ready: [t("Ready"), "success"],
};
const CONFLICT_CODES = ["stale_revision", "manifest_changed"];

/**
 * @param {string} pluginId
 * @param {string} bot
 */
export function renderConfigurationCard(pluginId, bot) {
  const queryResult = watchQuery("get_bot_plugin", { bot, pluginId });
  const botChoices = /** @type {Choices} */ (
    getBotPluginStates({ pluginId }).map((state) => [
      state.bot,
      state.runtime.status === "needs_review" ? `${state.bot} · ${t("Needs review")}` : state.bot,
    ])
  );
  const actions = [
    queryResult.data && renderBadge(...BOT_PLUGIN_STATUSES[queryResult.data.runtime.status]),
    h(
      "label.inline",
      {},
      t("Bot"),
      renderSelect(botChoices, bot, (name) => updateQuery({ bot: name }), {}),
    ),
  ];
  const subtitle = t("Each Bot has its own configuration. Secrets are write-only.");
  return renderCard(
    { title: t("Configuration"), subtitle, actions },
    renderCardBody(renderQueryResult(queryResult, renderEditor)),
  );
}

/**
 * A save uses optimistic locking: it sends the revision at which editing began. After a conflict, the edits are
 * retained, the other fields show the new values, and the next save sends the new revision.
 * @param {BotPlugin} state
 * @returns {Child}
 */
function renderEditor(state) {
  const { bot, pluginId, manifest, configuration, enabled, needsReview } = state;
  const draft = getFormState(["configuration", `plugin ${pluginId}`, `bot ${bot}`], () =>
    Object.assign(new Draft(), { baseState: state }),
  );
  if (!draft.isDirty) draft.baseState = state;
  const conflictStatus = getViewState(
    `conflict ${draft.id}`,
    () => /** @type {TransientStatus<boolean>} */ (new TransientStatus()),
  );
  // The key includes the revisions, because a test result is invalid after a change from any client.
  const testStatus = getViewState(
    `test ${draft.id} ${state.revision} ${state.manifestHash}`,
    () => /** @type {TransientStatus<CommandResults["check_bot_plugin"]>} */ (new TransientStatus()),
  );
  const fields = getBotFields(manifest.config);

  /** @param {{ enabled?: boolean }} [extraArgs] */
  async function saveConfiguration(extraArgs = {}) {
    // An emptied required field restores its default. The host rejects it if there is none.
    const changes = draft.validateChanges(fields.map((field) => ({ ...field, required: false })));
    if (!changes) return;
    const selectChanges = (/** @type {boolean} */ isSecret) =>
      Object.fromEntries(
        fields
          .filter((field) => Boolean(field.secret) === isSecret && Object.hasOwn(changes, field.key))
          .map(({ key }) => [key, changes[key]]),
      );
    const { revision: expectedRevision, manifestHash } = draft.baseState;
    try {
      draft.baseState = await sendCommand("save_bot_plugin", {
        bot,
        pluginId,
        expectedRevision,
        manifestHash,
        configuration: { values: selectChanges(false), secrets: selectChanges(true) },
        ...extraArgs,
      });
    } catch (error) {
      if (!CONFLICT_CODES.includes(requireHostError(error).code)) throw error;
      draft.baseState = await sendRequest("get_bot_plugin", { bot, pluginId });
      conflictStatus.value = true;
      return;
    }
    await finishSaving(draft);
  }

  /** Disables the plugin without validating or saving the draft. */
  async function disablePlugin() {
    const expectedRevision = state.revision;
    const savedState = await sendCommand("save_bot_plugin", {
      bot,
      pluginId,
      expectedRevision,
      enabled: false,
    });
    if (draft.baseState.revision === expectedRevision) draft.baseState = savedState;
  }
  const setEnabled = (/** @type {boolean} */ isOn) =>
    isOn ? saveConfiguration({ enabled: true }) : disablePlugin();
  const runTest = async () => (testStatus.value = await sendRequest("check_bot_plugin", { bot, pluginId }));

  return [
    needsReview &&
      renderNotice(
        "warning",
        t("The plugin has changed. It does not run until you review and save this configuration."),
      ),
    renderError(state.runtime.error),
    renderLabelledToggle(t("Enabled for this Bot"), enabled, setEnabled, {
      id: `${draft.id}-enabled`,
      disabled: needsReview && !enabled,
    }),
    manifest.login &&
      h(
        "div.inline",
        {},
        h("span.title.grow", {}, t("Account")),
        renderButton(t("Log in by QR code"), () => openLoginDialog(state), { disabled: needsReview }),
      ),
    renderForm(
      draft.id,
      () => saveConfiguration(),
      renderFields(draft, fields, { values: configuration.values, secrets: configuration.configuredSecrets }),
      conflictStatus.value &&
        renderNotice(
          "warning",
          t(
            "Another client changed this configuration, so nothing was saved. Check your edits and save again.",
          ),
        ),
      testStatus.value && !draft.isDirty && renderTestResult(testStatus.value),
      h(
        "div.actions",
        { class: draft.isDirty && "sticky" },
        renderSubmitButton(needsReview ? t("Accept and save") : t("Save"), {
          disabled: !draft.isDirty && !needsReview,
        }),
        renderButton(t("Test"), runTest, {
          disabled: !enabled || draft.isDirty,
          title: t("Tests the saved configuration"),
        }),
        renderDiscardButton(draft),
        enabled &&
          h("a.button.ghost", { href: buildHref(["run"], { plugin: pluginId, bot }) }, t("Run its tools")),
      ),
    ),
    renderDisclosure(draft.id, t("Recent output"), () =>
      renderQueryResult(watchQuery("get_plugin_output", { bot, pluginId }), ({ output }) =>
        renderPluginOutput(output),
      ),
    ),
  ];
}

/** @param {CommandResults["check_bot_plugin"]} testResult */
function renderTestResult({ success, method, error }) {
  if (!success)
    return renderNotice("error", [h("p.title", {}, t("The test failed.")), error && renderErrorText(error)]);
  if (method === "check") return renderNotice("success", t("The test passed."));
  return renderNotice(
    "neutral",
    t("The plugin starts, but it has no check function, so its service and login were not tested."),
  );
}
