import { renderBrowsersCard } from "../components/browsers.js";
import { lockConsole, sendCommand } from "../core/api.js";
import { h } from "../core/dom.js";
import { discardFormStates, getFormState, hasUnsavedInput } from "../core/form-state.js";
import { formatBytes, formatTime } from "../core/format.js";
import { t } from "../core/i18n.js";
import { getPreference, setPreference } from "../core/preferences.js";
import { watchQuery } from "../core/queries.js";
import { renderButton, renderSegmentedControl } from "../ui/controls.js";
import { Draft } from "../ui/draft.js";
import { renderSettingsForm } from "../ui/form.js";
import {
  renderCard,
  renderCardBody,
  renderDefinitionList,
  renderPage,
  renderQueryResult,
  renderRow,
  renderRows,
} from "../ui/layout.js";
import { confirmAction, showToast } from "../ui/overlays.js";

/** @import { Preference } from "../core/preferences.js" */
/** @import { CommandResults } from "../types.js" */
/** @import { Choices } from "../ui/controls.js" */
/** @import { Field } from "../ui/fields.js" */

/** @type {Field[]} */
const RETENTION_FIELDS = [
  {
    key: "historyDays",
    label: t("Days of history"),
    description: "1–30",
    kind: "integer",
    required: true,
    min: 1,
    max: 30,
  },
  {
    key: "resultHours",
    label: t("Hours of results"),
    description: "1–24",
    kind: "integer",
    required: true,
    min: 1,
    max: 24,
  },
];
/** @type {Field[]} */
const DIRECTORY_FIELDS = [
  {
    key: "folder",
    label: t("Download directory"),
    description: t("Leave it empty for the default."),
    kind: "text",
  },
];

export function renderSettingsView() {
  const storage = watchQuery("get_retention");
  return renderPage(
    { title: t("Settings") },
    h(
      "div.split",
      {},
      h(
        "div.stack",
        {},
        renderCard(
          { title: t("Retention"), subtitle: t("Reducing either period deletes older entries immediately.") },
          renderCardBody(
            renderQueryResult(storage, ({ retention }) =>
              renderSettingsForm(
                getFormState(["retention"], () => new Draft()),
                RETENTION_FIELDS,
                { values: retention },
                (values) => sendCommand("set_retention", { ...retention, ...values }),
              ),
            ),
          ),
        ),
        renderCard(
          { title: t("Cleanup"), subtitle: t("Resources and downloaded files are always retained.") },
          renderQueryResult(storage, renderCleanupRows),
        ),
        renderCard(
          { title: t("Downloads") },
          renderCardBody(
            renderQueryResult(watchQuery("get_download_folder"), (values) =>
              renderSettingsForm(
                getFormState(["downloads"], () => new Draft()),
                DIRECTORY_FIELDS,
                { values },
                (changes) => sendCommand("set_download_folder", { folder: changes.folder ?? "" }),
              ),
            ),
          ),
        ),
        renderBrowsersCard(),
      ),
      h("div.stack", {}, renderAppearanceCard(), renderHostCard()),
    ),
  );
}

/** @param {CommandResults["get_retention"]} storage */
function renderCleanupRows({ usage }) {
  /**
   * @param {"results" | "history"} scope
   * @param {{ title: string, submitLabel: string, description: string }} labels
   * @param {number} count
   * @param {number} size
   */
  function renderCleanupRow(scope, { title, submitLabel, description }, count, size) {
    const cleanHistory = async () =>
      showToast(t("Removed: {count}", { count: await sendCommand("clean_history", { what: scope }) }));
    const confirmCleanup = () => confirmAction(submitLabel, description, t("Clear"), cleanHistory);
    const details = [t("Stored: {count}", { count }), formatBytes(size)];
    return renderRow(
      { key: scope, title, details },
      renderButton(submitLabel, confirmCleanup, { class: "small", disabled: count === 0 }),
    );
  }
  const resultsLabels = {
    title: t("Results"),
    submitLabel: t("Clear results"),
    description: t("All results are deleted. The calls remain in History."),
  };
  const historyLabels = {
    title: t("History"),
    submitLabel: t("Clear history"),
    description: t("All finished calls and their results are deleted. Idempotency keys remain valid."),
  };
  return renderRows([
    renderCleanupRow("results", resultsLabels, usage.results, usage.resultsBytes),
    renderCleanupRow("history", historyLabels, usage.records, usage.recordsBytes),
  ]);
}

/**
 * @param {Preference} name
 * @param {string} value
 */
function changePreference(name, value) {
  if (value === getPreference(name)) return;
  if (name !== "language" || !hasUnsavedInput()) return setPreference(name, value);
  confirmAction(
    t("Change the language?"),
    t("The console reloads, which discards the input in its forms."),
    t("Discard"),
    () => {
      discardFormStates();
      setPreference(name, value);
    },
  );
}

function renderAppearanceCard() {
  /** @type {(name: Preference, label: string, choices: Choices) => ReturnType<typeof h>} */
  const renderPreference = (name, label, choices) =>
    h(
      "div.field",
      {},
      label,
      renderSegmentedControl(label, [["", t("System")], ...choices], getPreference(name), (value) =>
        changePreference(name, value),
      ),
    );
  return renderCard(
    { title: t("Appearance") },
    renderCardBody(
      renderPreference("theme", t("Theme"), [
        ["light", t("Light")],
        ["dark", t("Dark")],
      ]),
      renderPreference("language", t("Language"), [
        ["en", "English"],
        ["zh", "中文"],
      ]),
    ),
  );
}

function renderHostCard() {
  const hostDetails = renderQueryResult(watchQuery("get_status"), ({ version, url, home, startedAt }) =>
    renderDefinitionList([
      [t("Version"), version],
      [t("URL"), url],
      [t("Data directory"), home],
      [t("Up since"), formatTime(startedAt)],
    ]),
  );
  return renderCard(
    { title: t("This host") },
    renderCardBody(hostDetails, h("div", {}, renderButton(t("Lock the console"), lockConsole))),
  );
}
