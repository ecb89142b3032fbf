// Automation calls that are awaiting the user's approval.

import { sendCommand } from "../core/api.js";
import { findOperation, getOperationName, getPluginName } from "../core/catalog.js";
import { h } from "../core/dom.js";
import { formatJson, formatTime } from "../core/format.js";
import { t } from "../core/i18n.js";
import { watchQuery } from "../core/queries.js";
import { buildHref } from "../core/router.js";
import { renderButton } from "../ui/controls.js";
import { renderBadge, renderCard, renderCodeBlock, renderRow, renderRows } from "../ui/layout.js";
import { EFFECTS } from "./labels.js";
import { getToolEffects } from "./operation-form.js";
import { formatTabLabel, getTabs } from "./tabs.js";

/** @import { Execution } from "../types.js" */

export function getPendingApprovals() {
  return watchQuery("list_approvals").data ?? [];
}

/** @param {string} [executionId] If set, only this execution is listed. */
export function renderApprovalsCard(executionId) {
  const pendingApprovals = getPendingApprovals().filter(
    ({ execution }) => !executionId || execution.executionId === executionId,
  );
  if (pendingApprovals.length === 0) return null;
  const subtitle = t("A script or an agent has requested this call with exactly the input shown.");
  return renderCard(
    { title: t("Waiting for your approval"), subtitle, class: "attention" },
    renderRows(pendingApprovals.map(renderApprovalRow)),
  );
}

/** @param {Execution} execution */
function watchEffects({ pluginId, operationId, bot }) {
  if (!bot) return findOperation({ pluginId, operationId })?.effects ?? [];
  const tool = watchQuery("list_bot_tools", { bot, pluginId }).data?.tools.find(
    ({ name }) => name === operationId,
  );
  // A tool that is offered only to other chat users is not listed, so it is assumed to be mutating.
  return getToolEffects(tool ?? { effect: "mutating" });
}

/** @param {{ execution: Execution, input: unknown }} approval */
function renderApprovalRow({ execution, input }) {
  const id = execution.executionId;
  const tab = getTabs().find((candidate) => candidate.pageSessionId === execution.pageSessionId);
  const effects = watchEffects(execution);
  const sendDecision = (/** @type {boolean} */ approved) => sendCommand("decide_approval", { id, approved });

  return renderRow({
    key: id,
    title: h("a", { href: buildHref(["history", id]) }, getOperationName(execution)),
    details: [
      getPluginName(execution.pluginId),
      execution.bot,
      tab && formatTabLabel(tab),
      formatTime(execution.createdAt),
    ],
    below: [
      renderCodeBlock(formatJson(input), { class: "unbounded", "aria-label": t("Input") }),
      h(
        "div.inline",
        {},
        h(
          "div.actions.grow",
          {},
          effects.map((effect) => renderBadge(...EFFECTS[effect])),
        ),
        renderButton(t("Refuse"), () => sendDecision(false)),
        renderButton(t("Approve"), () => sendDecision(true), { class: "primary" }),
      ),
    ],
  });
}
