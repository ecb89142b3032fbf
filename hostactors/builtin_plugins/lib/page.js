// Utilities for page scripts.

/**
 * Returns an error whose `reason` the host reports to the caller.
 * @param {HostActors.Reason | undefined} reason
 * @param {string} message
 * @param {{noEffect?: boolean, retryAfterSeconds?: number, siteMessage?: string, cause?: unknown}} [details]
 */
export function createError(reason, message, details) {
  // `not_found` alone does not say what is missing.
  const siteMessage = reason === "not_found" ? message : undefined;
  return Object.assign(new Error(message), { code: reason, siteMessage }, details);
}

/** Resolves once the document is parsed. Page scripts start before it has any content. */
export async function waitForDocument() {
  if (document.readyState !== "loading") return;
  await new Promise((resolve) => document.addEventListener("DOMContentLoaded", resolve, { once: true }));
}

/**
 * Returns `text` as one line, truncated to `lengthMax` UTF-16 units with an ellipsis.
 * @param {string | null | undefined} text
 */
export function collapseWhitespace(text, lengthMax = Infinity) {
  return truncateText((text ?? "").replace(/\s+/g, " ").trim(), lengthMax);
}

/** @param {string} text @param {number} lengthMax */
export function truncateText(text, lengthMax) {
  if (text.length <= lengthMax) return text;
  return `${text.slice(0, lengthMax - 1).replace(/[\ud800-\udbff]$/, "")}…`;
}

/**
 * Splits `fileName` into a resource's title and extension, which the host joins when it saves the file.
 * @param {string} fileName
 */
export function splitFileName(fileName) {
  const extension = /(?<=.)\.[a-z\d]{1,10}$/i.exec(fileName)?.[0] ?? "";
  return { stem: fileName.slice(0, fileName.length - extension.length), extension };
}
