// Localized labels for execution states, effects, certainties and error codes.

import { t } from "../core/i18n.js";

/** @import { Effect, Execution, Mode, State } from "../types.js" */
/** @import { Status } from "../ui/layout.js" */

/** @type {Record<State, Status>} */
export const STATES = {
  queued: [t("Queued"), "neutral"],
  running: [t("Running"), "info"],
  succeeded: [t("Succeeded"), "success"],
  failed: [t("Failed"), "error"],
  cancelled: [t("Cancelled"), "neutral"],
  timed_out: [t("Timed out"), "error"],
  interrupted: [t("Interrupted"), "warning"],
};

/** @type {Record<Effect, Status>} */
export const EFFECTS = {
  read: [t("Reads"), "neutral"],
  page: [t("May modify the site"), "warning"],
  publish: [t("Adds resources"), "info"],
  download: [t("Downloads files"), "info"],
};

/** @type {Record<Mode, string>} */
export const MODES = { off: t("Off"), ask: t("Ask"), on: t("On") };

/** @type {Record<Execution["certainty"], string>} */
export const CERTAINTIES = {
  not_started: t("The call did not start. Running it again is safe."),
  confirmed: t("The call had no effect. Running it again is safe."),
  unknown: t("The call started and may have had an effect. Check the site before you run it again."),
};

/** @type {Record<string, string | undefined>} Keyed by an execution's `reason` or `errorCode`. */
const CAUSES = {
  login_required: t("The site requires a login. Log in to it in its tab."),
  rate_limited: t("The site is rate-limiting requests. Retry later."),
  challenge: t("The site returned a CAPTCHA or a similar challenge. Complete it in the tab."),
  not_found: t("The item was not found on the site."),
  site_changed: t("The site's structure does not match what the plugin expects. Check for a plugin update."),
  page_execution_failed: t("The operation's handler threw an error."),
  page_delivery_failed: t("The call could not be delivered to the tab. Reload the tab."),
  invalid_output: t("The result violates the operation's output schema or limits."),
  invalid_pagination: t("The page's count or cursor is invalid."),
  result_processing_failed: t("The plugin's hook failed, or its resources were rejected."),
  output_too_large: t("The result exceeds the size limit. Request fewer items per page."),
  cursor_limit: t("Too many pagination cursors are open. Retry in a few minutes."),
  storage_unavailable: t("A write to the database failed. Free some disk space."),
  queue_timeout: t("The call timed out in the queue or while awaiting approval."),
  execution_timeout: t("The call timed out. If the tab is unresponsive, reload it."),
  page_or_plugin_changed: t("The call's tab, plugin or automation mode changed."),
  host_stopped: t("The host was stopped."),
  host_restarted: t("The host crashed and was restarted."),
  approval_refused: t("You refused the approval request."),
  cancel_unconfirmed: t("The page did not confirm the cancellation."),
  plugin_failed: t("The plugin threw an error."),
  plugin_crashed: t("The plugin's process exited."),
  plugin_timeout: t("The call to the plugin timed out."),
  plugin_stopped: t("The plugin was changed or stopped."),
};

/** @param {Execution} execution */
export function getFailureCause({ state, reason = "", errorCode = "" }) {
  return (
    CAUSES[reason] ?? CAUSES[errorCode] ?? (state === "cancelled" ? t("The call was cancelled.") : errorCode)
  );
}

/**
 * @param {Execution} execution
 * @returns {Status}
 */
export function getExecutionStatus({ state, waitingFor, cancelRequested }) {
  if (waitingFor === "approval") return [t("Needs approval"), "warning"];
  if (waitingFor === "retry_after") return [t("Delayed by the site"), "warning"];
  if (waitingFor === "storage") return [t("Waiting for disk space"), "warning"];
  return state === "running" && cancelRequested ? [t("Cancelling"), "warning"] : STATES[state];
}

/** @param {Execution} execution */
export function formatCaller({ source, bot }) {
  const caller = source === "desktop" ? t("Console") : t("Automation");
  return bot ? `${caller} · ${bot}` : caller;
}

/** @param {Execution} execution */
export function isFinished({ state }) {
  return state !== "queued" && state !== "running";
}

/** @param {number} count */
export function formatOperationCount(count) {
  return count === 1 ? t("1 operation") : t("{count} operations", { count });
}
