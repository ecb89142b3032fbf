// Translation. As in gettext, the English source string is the key of each message.

import { getPreference } from "./preferences.js";

/** @import { Locales } from "../types.js" */

const preferredLanguage =
  [getPreference("language"), ...navigator.languages].find((languageTag) => /^(en|zh)\b/.test(languageTag)) ??
  "en";

export const language = preferredLanguage.startsWith("zh") ? "zh-CN" : preferredLanguage;

/** @type {Record<"messages" | "errorSummaries" | "phrases", Record<string, string>>} */
const locale =
  language === "zh-CN" ? await import("../locales/zh.js") : { messages: {}, errorSummaries: {}, phrases: {} };

const PLACEHOLDER = /\{(\w+)\}/g;

/**
 * @param {string} englishText Must be a string literal, because a test extracts it to check translations.
 * @param {Record<string, string | number>} [values] The value of each `{name}` placeholder.
 */
export function t(englishText, values = {}) {
  return (locale.messages[englishText] ?? englishText).replace(PLACEHOLDER, (_, name) =>
    values[name].toLocaleString(language),
  );
}

/**
 * Returns a translated summary of an English host error, or the empty string if none is needed.
 * @param {string} code
 * @param {string} message Gets no summary if it is already translated.
 */
export function getErrorSummary(code, message) {
  if (Object.values(locale.messages).includes(message)) return "";
  return locale.errorSummaries[code] ?? locale.errorSummaries.other ?? "";
}

/**
 * Translates a fixed phrase from the host, such as a permission. An unknown phrase is returned unchanged.
 * @param {string} text
 */
export function translateHostPhrase(text) {
  for (const [template, translation] of Object.entries(locale.phrases)) {
    const pattern = template.replace(/[.()]/g, "\\$&").replace(PLACEHOLDER, "(?<$1>.+)");
    const match = new RegExp(`^${pattern}$`).exec(text);
    if (match) return translation.replace(PLACEHOLDER, (_, name) => match.groups?.[name] ?? "");
  }
  return text;
}

/**
 * Returns the entry of `table` for `languageTag`. Keys can have the forms `zh`, `zh-CN` and `zh_CN`.
 * @template T
 * @param {Record<string, T> | undefined} table
 * @param {string} [languageTag]
 */
export function selectByLanguage(table, languageTag = language) {
  const entries = Object.entries(table ?? {}).map(([key, value]) => ({
    key: key.toLowerCase().replace("_", "-"),
    value,
  }));
  const [baseLanguage] = languageTag.split("-");
  const exactMatch = entries.find(({ key }) => key === languageTag.toLowerCase());
  const baseMatch = entries.find(({ key }) => key === baseLanguage);
  return (exactMatch ?? baseMatch ?? entries.find(({ key }) => key.startsWith(`${baseLanguage}-`)))?.value;
}

/**
 * Returns the name and description of a manifest declaration in the current language.
 * @param {{ name?: string, description?: string, locales?: Locales }} part
 */
export function getLocalizedText({ name, description, locales }) {
  const [translation, englishEntry] = [selectByLanguage(locales), selectByLanguage(locales, "en")];
  return {
    name: translation?.name || name || englishEntry?.name || "",
    description: translation?.description || description || englishEntry?.description || "",
  };
}
