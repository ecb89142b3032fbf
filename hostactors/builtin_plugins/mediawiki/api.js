// A client for the wiki's Action API, which uses the tab's cookies.
import { createError } from "../lib/page.js";

/** @typedef {Record<string, string | number | undefined>} Parameters */

/** Wikimedia's User-Agent policy requires a script to identify itself in this header. */
const HEADERS = { "Api-User-Agent": `hostactors (${pageApi.pluginId}/${pageApi.pluginVersion})` };

/** @type {Record<string, HostActors.Reason>} */
const REASON_BY_ERROR_CODE = {
  readapidenied: "login_required",
  permissiondenied: "login_required",
  ratelimited: "rate_limited",
  maxlag: "rate_limited",
  "cirrussearch-too-busy-error": "rate_limited",
  missingtitle: "not_found",
  nosuchpageid: "not_found",
  invalidtitle: "not_found",
  invalidcategory: "not_found",
  pagecannotexist: "not_found",
};

/** @type {Record<number, HostActors.Reason>} */
const REASON_BY_STATUS = {
  401: "login_required",
  403: "challenge",
  404: "site_changed",
  429: "rate_limited",
};

/** Returns the API URL that every MediaWiki page declares, or undefined on any other page. */
export function findApiUrl() {
  const reference = document.querySelector('link[rel="EditURI"][href*="api.php"]')?.getAttribute("href");
  // A mobile site may declare the desktop site's API, but the cookies belong to this origin.
  return reference ? location.origin + new URL(reference, location.href).pathname : undefined;
}

/**
 * Returns the `Retry-After` header, which is a number of seconds or a date, in seconds.
 * @param {Response} response
 */
function parseRetryAfter({ headers }) {
  const value = headers.get("Retry-After") ?? "";
  const seconds = /^\d+$/.test(value) ? Number(value) : Math.ceil((Date.parse(value) - Date.now()) / 1000);
  return seconds > 0 ? seconds : undefined;
}

/**
 * Sends a GET request and returns the response's JSON. The `cause` of an API error is MediaWiki's error code.
 * @param {Parameters} parameters
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function callApi(parameters, signal) {
  const query = new URLSearchParams({ action: "query", format: "json", formatversion: "2" });
  for (const [name, value] of Object.entries(parameters)) {
    if (value !== undefined) query.set(name, String(value));
  }
  const response = await fetch(`${findApiUrl()}?${query}`, { signal, headers: HEADERS, redirect: "manual" });
  // A single sign-on proxy in front of the wiki redirects to its login form.
  if (response.type === "opaqueredirect")
    throw createError("login_required", "The API responded with a redirect.");
  const retryAfterSeconds = parseRetryAfter(response);
  if (!response.ok) {
    throw createError(REASON_BY_STATUS[response.status], `The API returned HTTP ${response.status}.`, {
      retryAfterSeconds,
    });
  }

  const body = await response.json().catch(() => {
    throw createError("site_changed", "The API response is not JSON.");
  });
  if (!body.error) return body;
  const { code, info } = body.error;
  throw createError(REASON_BY_ERROR_CODE[code], info, { cause: code, retryAfterSeconds, siteMessage: info });
}
