// The JavaScript version of matching.py, for scripts that are injected before the URL is known.

/** @import { Script } from "./types" */

/** @param {string} pattern @param {string} text */
export function matchesPattern(pattern, text) {
  const segments = pattern.toLowerCase().split("*");
  const value = text.toLowerCase();
  if (segments.length === 1) return value === segments[0];
  const prefix = segments[0];
  const suffix = segments[segments.length - 1];
  if (!value.startsWith(prefix) || !value.endsWith(suffix)) return false;
  let position = prefix.length;
  for (const segment of segments.slice(1, -1)) {
    position = value.indexOf(segment, position);
    if (position < 0) return false;
    position += segment.length;
  }
  return position <= value.length - suffix.length;
}

/** @param {Script} script */
export function matchesDocument(script) {
  const host = location.hostname.replace(/^\[|\]$/g, "");
  if (!/^https?:$/.test(location.protocol)) return false;
  if (script.frames === "top" && window !== window.top) return false;
  if (!script.domains.some((domain) => matchesPattern(domain, host))) return false;
  const path = location.pathname.replace(/(%[0-9a-f]{2})+/gi, decodeEscapes);
  const url = location.href.split("#")[0];
  return script.rules.some(
    (rule) =>
      matchesPattern(rule.host || "*", host) &&
      matchesPattern(rule.path || "*", path) &&
      matchesPattern(rule.url || "*", url),
  );
}

/** Decodes percent escapes. Unlike `decodeURIComponent`, it never throws. @param {string} escapes */
function decodeEscapes(escapes) {
  return new URLSearchParams(`value=${escapes}`).get("value") ?? "";
}
