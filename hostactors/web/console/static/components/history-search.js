// Finds executions and batches by an ID or an ID prefix.

import { h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { watchQuery } from "../core/queries.js";
import { buildHref } from "../core/router.js";
import { renderEmptyState, renderRow, renderRows } from "../ui/layout.js";

/** @import { Destination } from "./palette.js" */

const ID_PREFIX_PATTERN = /^[0-9a-f]{6,32}$/;

/** @param {Destination[]} matches */
export function renderIdMatches(matches) {
  const rowNodes = matches.map(({ label, icon, href, hint }) =>
    renderRow({ key: href, icon, title: label, href, details: [hint] }),
  );
  return h(
    "div.card",
    {},
    renderRows(rowNodes, renderEmptyState("search", t("No execution or batch has this ID"))),
  );
}

/**
 * Returns a link target for each execution and batch whose ID starts with `text`.
 * @param {string} text
 * @returns {Destination[]}
 */
export function watchIdMatches(text) {
  const prefix = text.trim().toLowerCase();
  if (!ID_PREFIX_PATTERN.test(prefix)) return [];
  return (watchQuery("search_history_ids", { prefix }).data ?? []).map(({ id, kind }) => ({
    label: id,
    icon: "history",
    href: buildHref([kind === "batch" ? "batches" : "history", id]),
    hint: kind === "batch" ? t("Batch") : t("Call"),
  }));
}
