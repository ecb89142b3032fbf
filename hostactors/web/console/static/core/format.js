// Locale-aware formatting of times, durations, sizes, numbers and JSON.

import { language } from "./i18n.js";

const SHORT_ID_LENGTH = 8;
/** @type {Intl.DateTimeFormatOptions} */
const TIME_OPTIONS = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const timeFormat = new Intl.DateTimeFormat(language, { ...TIME_OPTIONS, second: "2-digit" });
const dateTimeFormat = new Intl.DateTimeFormat(language, { ...TIME_OPTIONS, month: "short", day: "numeric" });
const decimalFormat = new Intl.NumberFormat(language, { maximumFractionDigits: 1 });

/**
 * Formats a Unix time in milliseconds as an absolute time. A relative time would require a refresh timer.
 * @param {number} ms
 */
export function formatTime(ms) {
  const isToday = new Date(ms).toDateString() === new Date().toDateString();
  return (isToday ? timeFormat : dateTimeFormat).format(ms);
}

/** @param {number} value */
export function formatNumber(value) {
  return decimalFormat.format(value);
}

/** @param {string} id An execution, batch or page session ID. */
export function formatShortId(id) {
  return id.slice(0, SHORT_ID_LENGTH);
}

/** @param {number} ms */
export function formatDuration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  return ms < 90_000 ? `${formatNumber(ms / 1000)} s` : `${formatNumber(ms / 60_000)} min`;
}

/** @param {number} size */
export function formatBytes(size) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const unitIndex = Math.min(Math.floor(Math.log2(size || 1) / 10), units.length - 1);
  return `${formatNumber(size / 1024 ** unitIndex)} ${units[unitIndex]}`;
}

/**
 * Serializes `value` as JSON, with invisible and bidirectional control characters escaped.
 * @param {unknown} value
 * @param {number} [indent]
 */
export function formatJson(value, indent = 2) {
  const escapeCodeUnit = (/** @type {string} */ unit) =>
    `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value, null, indent).replace(
    /[\p{Default_Ignorable_Code_Point}\p{Cf}\p{Zl}\p{Zp}\x7f-\x9f]/gu,
    (match) => match.split("").map(escapeCodeUnit).join(""),
  );
}
