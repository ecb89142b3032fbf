// The dialogs that install, update and roll back a plugin: source entry, then permission review.

import { requireHostError, sendCommand, sendRequest } from "../core/api.js";
import { h } from "../core/dom.js";
import { t, translateHostPhrase } from "../core/i18n.js";
import { navigateTo } from "../core/router.js";
import { renderButton, renderSubmitButton } from "../ui/controls.js";
import { openFieldsDialog } from "../ui/form.js";
import { renderIcon } from "../ui/icons.js";
import { renderDisclosure, renderInlineCode, renderNotice } from "../ui/layout.js";
import { openDialog, renderForm, showToast } from "../ui/overlays.js";
import { trackDisconnectedTabs } from "./tab-reload.js";

/** @import { Plugin, Review, ReviewItem } from "../types.js" */
/** @import { Field } from "../ui/fields.js" */

const STEP_LABELS = {
  install: {
    submitLabel: t("Install"),
    successMessage: t("Installed. Reload the site's tabs to use it there."),
  },
  update: { submitLabel: t("Update"), successMessage: t("Updated.") },
  rollback: { submitLabel: t("Roll back"), successMessage: t("Rolled back.") },
};

/** @type {Field} */
const SOURCE_FIELD = {
  key: "source",
  label: t("Source"),
  kind: "text",
  required: true,
  description: t("A Git URL, or the path of a local directory or ZIP file, starting with / or ~"),
};
/** @type {Field} */
const COMMIT_FIELD = {
  key: "commit",
  label: t("Commit"),
  kind: "text",
  description: t("For a Git source: the full 40-digit SHA"),
};

export function openInstallDialog() {
  openSourceDialog(t("Install a plugin"), [SOURCE_FIELD, COMMIT_FIELD], {}, (source) =>
    sendRequest("review_plugin_install", source),
  );
}

/** @param {Plugin} plugin */
export function openUpdateDialog({ pluginId, revision, source, location }) {
  const fields = source === "git" ? [{ ...COMMIT_FIELD, required: true }] : [SOURCE_FIELD];
  openSourceDialog(t("Update the plugin"), fields, { source: location }, (values) =>
    sendRequest("review_plugin_update", { pluginId, expectedRevision: revision, ...values }),
  );
}

/**
 * @param {string} title
 * @param {Field[]} fields
 * @param {Record<string, string>} initialValues
 * @param {(values: object) => Promise<Review>} requestReview
 */
function openSourceDialog(title, fields, initialValues, requestReview) {
  openFieldsDialog({
    title,
    submitLabel: t("Review"),
    description: t("You review its permissions before anything is changed."),
    fields,
    initialValues,
    onSubmit: async (values) => openReviewDialog(await requestReview(values)),
  });
}

/** @param {Review} review */
export function openReviewDialog({ reviewId, items, needsApproval, skipped }) {
  if (items.length === 0) return showToast(t("The plugin is already up to date."));
  const [{ step }] = items;
  const { submitLabel, successMessage } = STEP_LABELS[step];
  const state = { trusted: false };
  const renderTrustCheckbox = () =>
    h(
      "label.check",
      {},
      h("input", {
        type: "checkbox",
        checked: state.trusted,
        onchange: (event) => (state.trusted = event.target.checked),
      }),
      t("I trust this code with all of the above."),
    );

  /** @param {() => void} closeDialog */
  async function applyReview(closeDialog) {
    const changedPlugins = await trackDisconnectedTabs(() =>
      sendCommand("apply_plugin_review", { reviewId, trustHostAccess: state.trusted }),
    );
    closeDialog();
    // An update starts on the plugin's page, where the selected Bot must not change.
    if (step === "install" && changedPlugins.length === 1)
      navigateTo(["plugins", changedPlugins[0].pluginId]);
    showToast(successMessage);
  }

  openDialog({
    title: t("Review the change"),
    renderContent: (closeDialog) =>
      renderForm(
        reviewId,
        () => applyReview(closeDialog),
        items.map(renderReviewItem),
        skipped.length > 0 && h("p.note", {}, t("Already installed: {list}", { list: skipped.join(", ") })),
        needsApproval && renderTrustCheckbox(),
        h(
          "footer",
          {},
          renderButton(t("Cancel"), closeDialog),
          renderSubmitButton(submitLabel, { disabled: needsApproval && !state.trusted }),
        ),
      ),
    onClose: () => sendRequest("discard_plugin_review", { reviewId }).catch(requireHostError),
  });
}

/** @param {ReviewItem} item */
function renderReviewItem(item) {
  const { pluginId, fromVersion, version, manifestChanges } = item;
  const summary = t("Changes to its manifest: {count}", { count: manifestChanges.length });
  return h(
    "section.stack.review",
    { key: pluginId },
    h(
      "div",
      {},
      h("h3", {}, item.name, " ", h("span.muted", {}, fromVersion ? `${fromVersion} → ${version}` : version)),
      h("p.identifiers", {}, [pluginId, item.location, item.commit].filter(Boolean).join(" · ")),
    ),
    renderPermissionList(item.permissions, item.step === "install" ? {} : item),
    item.concerns.map((concern) => renderNotice("warning", renderInlineCode(translateHostPhrase(concern)))),
    item.notes.map((note) => h("p.note", {}, renderInlineCode(note))),
    manifestChanges.length > 0 &&
      renderDisclosure(pluginId, summary, () =>
        h(
          "ul.identifiers",
          {},
          manifestChanges.map((phrase) => h("li", {}, translateHostPhrase(phrase))),
        ),
      ),
  );
}

/**
 * @param {string[]} permissions
 * @param {{ gained?: string[], lost?: string[] }} [change]
 */
export function renderPermissionList(permissions, { gained = [], lost = [] } = {}) {
  const unchangedPermissions = permissions.filter((phrase) => !gained.includes(phrase));
  if (permissions.length + lost.length === 0)
    return h("p.muted", {}, t("The plugin requests no permissions."));
  const renderPermission = (/** @type {string} */ phrase) => h("span.grow", {}, translateHostPhrase(phrase));
  return h(
    "ul.permissions",
    { "aria-label": t("Permissions") },
    gained.map((phrase) =>
      h("li.added", {}, renderIcon("plus"), renderPermission(phrase), h("small", {}, t("New"))),
    ),
    lost.map((phrase) =>
      h("li.removed", {}, renderIcon("minus"), renderPermission(phrase), h("small", {}, t("Removed"))),
    ),
    unchangedPermissions.map((phrase) => h("li", {}, renderIcon("dot"), renderPermission(phrase))),
  );
}
