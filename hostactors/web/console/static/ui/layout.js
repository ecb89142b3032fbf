// Layout components: pages, cards, rows, badges, notices and code blocks.

import { UnknownOutcomeError } from "../core/api.js";
import { h } from "../core/dom.js";
import { getErrorSummary, t } from "../core/i18n.js";
import { getViewState } from "../core/renderer.js";
import { renderButton, renderCopyButton } from "./controls.js";
import { renderIcon } from "./icons.js";

/** @import { Child, Props } from "../core/dom.js" */
/** @import { QueryResult } from "../core/queries.js" */
/** @import { ErrorInfo } from "../types.js" */
/** @import { IconName } from "./icons.js" */
/** @typedef {"neutral" | "info" | "success" | "warning" | "error"} Severity */
/** @typedef {[label: string, tone: Severity]} Status */

/**
 * @param {{ title: Child, subtitle?: Child, actions?: Child, back?: [label: string, href: string] }} heading
 * @param {Child[]} content
 */
export function renderPage({ title, subtitle, actions, back }, ...content) {
  return [
    h(
      "header.page-header",
      {},
      back && h("div.back", {}, h("a", { href: back[1] }, renderIcon("back"), back[0])),
      h("div.grow", {}, h("h1", {}, title), subtitle && h("p.muted", {}, subtitle)),
      actions && h("div.actions", {}, actions),
    ),
    content,
  ];
}

/**
 * @param {{ title: string, status?: Child, subtitle?: Child, actions?: Child, class?: string }} heading
 * @param {Child[]} content
 */
export function renderCard({ title, status, subtitle, actions, ...props }, ...content) {
  return h(
    "section.card",
    { key: title, "aria-label": title, ...props },
    h(
      "header",
      {},
      h(
        "div.grow",
        {},
        h("div.actions", {}, h("h2", {}, title), status),
        subtitle && h("p.muted", {}, subtitle),
      ),
      actions && h("div.actions", {}, actions),
    ),
    content,
  );
}

/**
 * Renders the padded content area of a card.
 * @param {Child[]} content
 */
export function renderCardBody(...content) {
  return h("div.body", {}, content);
}

/**
 * Renders a list row. If `href` is set, the entire row is a link.
 * @param {{ key: string, icon?: IconName, title: Child, href?: string, details?: Child[], below?: Child }} options
 * @param {Child[]} trailing
 */
export function renderRow({ key, icon: name, title, href, details = [], below }, ...trailing) {
  const detailNodes = details.filter(Boolean).map((detail) => h("span", {}, detail));
  return h(
    "li.row",
    { key },
    name && h("span.tile", {}, renderIcon(name)),
    h(
      "div.grow",
      {},
      h("div.title", {}, href ? h("a.stretched-link", { href }, title) : title),
      detailNodes.length > 0 && h("div.details", {}, detailNodes),
      below,
    ),
    h("div.actions", {}, trailing),
  );
}

/**
 * @param {Child[]} items Results of `renderRow`.
 * @param {Child} [emptyState]
 */
export function renderRows(items, emptyState) {
  return items.length > 0 ? h("ul.rows", {}, items) : emptyState;
}

/**
 * @param {IconName} name
 * @param {string} title
 * @param {string} [hint]
 * @param {Child} [action]
 */
export function renderEmptyState(name, title, hint, action) {
  return h(
    "div.empty",
    {},
    renderIcon(name),
    h("p.title", {}, title),
    hint && h("p.muted", {}, renderInlineCode(hint)),
    action,
  );
}

/** @param {Status} status */
export function renderBadge(...[label, severity]) {
  return h("span.badge", { class: severity }, label);
}

/**
 * @param {Severity} severity
 * @param {Child} content
 * @param {Child} [actions]
 */
export function renderNotice(severity, content, actions) {
  /** @type {Record<Severity, IconName>} */
  const icons = { neutral: "info", info: "info", success: "success", warning: "warning", error: "warning" };
  return h(
    "div.notice",
    { class: severity, role: severity === "error" ? "alert" : "status" },
    renderIcon(icons[severity]),
    h("div.grow", {}, content),
    actions && h("div.actions", {}, actions),
  );
}

/**
 * @param {ErrorInfo | null | undefined} error
 * @param {Child} [actions]
 */
export function renderError(error, actions) {
  if (!(error instanceof UnknownOutcomeError))
    return error && renderNotice("error", renderErrorText(error), actions);
  const resendButton = renderButton(t("Allow resending"), error.allowResend, { class: "small" });
  return renderNotice("warning", error.message, [resendButton, actions]);
}

/** @param {ErrorInfo} refusal */
export function renderErrorText({ code, message }) {
  const summary = getErrorSummary(code, message);
  return [summary && h("p.title", {}, summary), h("p", {}, renderInlineCode(message))];
}

/**
 * Renders `text` with each backtick-delimited span as a `code` element.
 * @param {string} text
 */
export function renderInlineCode(text) {
  return text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
}

/**
 * @template T
 * @param {QueryResult<T>} answer
 * @param {(data: T) => Child} renderData
 */
export function renderQueryResult({ data, error }, renderData) {
  if (error) return renderError(error);
  return data === undefined ? h("p.loading", { role: "status" }, t("Loading…")) : renderData(data);
}

/** @param {[name: Child, value: Child][]} pairs Pairs with an empty value are omitted. */
export function renderDefinitionList(pairs) {
  const definedPairs = pairs.filter(([, value]) => value || value === 0);
  return h(
    "dl.definitions",
    {},
    definedPairs.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/**
 * @param {string} text
 * @param {Props} [props]
 */
export function renderCodeBlock(text, props = {}) {
  return h("pre.code", { tabindex: 0, ...props }, text);
}

/**
 * @param {string} text
 * @param {string} [label]
 */
export function renderCopyableText(text, label) {
  return h("div.command", {}, h("code.grow", {}, text), renderCopyButton(text, label));
}

/**
 * Renders `text` from a page or a plugin in a captioned frame that marks it as untrusted.
 * @param {string} caption
 * @param {string} text
 */
export function renderUntrustedText(caption, text) {
  return h("figure.untrusted", {}, h("figcaption", {}, caption), renderCodeBlock(text));
}

/** @param {string} text */
export function renderPluginOutput(text) {
  return text
    ? renderUntrustedText(t("Output from the plugin (untrusted)"), text)
    : h("p.muted", {}, t("No output."));
}

/**
 * @param {string} label
 * @param {number} [fraction] From 0 to 1. If omitted, the bar is indeterminate.
 */
export function renderProgressBar(label, fraction) {
  return h("progress", {
    "aria-label": label,
    key: fraction == null,
    max: 1,
    ...(fraction != null && { value: fraction }),
  });
}

/**
 * Renders a `details` element. `content` is called, and its queries are sent, only while it is open.
 * @param {string} key
 * @param {Child} summary
 * @param {() => Child} content
 */
export function renderDisclosure(key, summary, content) {
  const state = getViewState(`open ${key}`, () => ({ open: false }));
  return h(
    "details",
    { key, ontoggle: (event) => (state.open = event.target.open) },
    h("summary", {}, renderIcon("forward"), summary),
    state.open && content(),
  );
}
