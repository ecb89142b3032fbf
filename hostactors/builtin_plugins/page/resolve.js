// The `resolve` operation: describes one file of the page, which the hook in hooks.js then publishes.
import { buildBoxTree, findBoxes } from "../lib/boxes.js";
import { withNativeBuiltins } from "../lib/builtins.js";
import { collapseWhitespace, createError, splitFileName, truncateText } from "../lib/page.js";
import { getLinkUrl, resolveUrl } from "../lib/urls.js";
import { findAnchors, LABEL_LENGTH_MAX, listMedia, URL_LENGTH_MAX } from "./links.js";

/** @param {HostActors.Invocation} context */
export async function resolveFile({ input, executionId, signal }) {
  const { url = location.href, download = false } = input;
  const file = withNativeBuiltins(() => describeFile(url));
  const capture = file.url.startsWith("blob:")
    ? await captureBlob(file.url, `blob:${executionId}`, signal)
    : {};
  return {
    data: { ...file, ...capture, download, pageUrl: truncateText(location.href, URL_LENGTH_MAX) },
    count: 1,
  };
}

/**
 * Accepts only a URL that the page refers to, so that a caller cannot send the tab's cookies to an arbitrary
 * one.
 * @param {string} reference
 */
function describeFile(reference) {
  const page = buildBoxTree(document.documentElement);
  const url = reference === location.href ? reference : resolveUrl(reference, document);
  const mediaItem = listMedia(page).find((item) => item.url === url);
  const links = findAnchors(page).filter(({ element }) => getLinkUrl(element) === url);
  const embeds = findBoxes(page, ({ unread }) => unread?.url === url);
  if (!url || !(mediaItem || links.length || embeds.length || url === location.href)) {
    throw createError("not_found", "`url` matches no link or media in the page.", { noEffect: true });
  }

  const { origin, pathname, protocol } = new URL(url);
  // Browsers ignore the `download` attribute of a cross-origin link.
  const suggestedNames =
    origin === location.origin ? links.map(({ element }) => element.getAttribute("download")) : [];
  const fileName = suggestedNames.find(Boolean)?.slice(0, LABEL_LENGTH_MAX);
  const pathName = protocol === "blob:" ? fileName : decodePathSegment(pathname.split("/").at(-1) ?? "");
  const { stem, extension } = splitFileName(pathName ?? "");
  const title = collapseWhitespace(stem || document.title, LABEL_LENGTH_MAX);
  const mime = url === location.href ? document.contentType : undefined;
  return { title, extension, kind: mediaItem?.kind ?? "file", url, mime, fileName };
}

/**
 * Decodes percent escapes as UTF-8 or, if that is invalid, in the document's encoding.
 * @param {string} segment
 */
function decodePathSegment(segment) {
  const bytes = new Uint8Array(
    (segment.match(/%[\da-f]{2}|./gi) ?? []).map((unit) =>
      unit[1] ? parseInt(unit.slice(1), 16) : unit.charCodeAt(0),
    ),
  );
  const text = new TextDecoder().decode(bytes);
  return text.includes("\ufffd") ? new TextDecoder(document.characterSet).decode(bytes) : text;
}

/**
 * Copies a blob into the Capture Store, because its URL is valid only in this browser.
 * @param {string} url
 * @param {string} captureKey
 * @param {AbortSignal} signal
 */
async function captureBlob(url, captureKey, signal) {
  const response = await fetch(url, { signal }).catch(() => {
    const message = "The blob URL was revoked, or the page's Content Security Policy forbids reading it.";
    throw createError("not_found", message, { noEffect: true });
  });
  await pageApi.capture.start(captureKey);
  try {
    for await (const chunk of response.body ?? []) await pageApi.capture.write(captureKey, chunk);
    await pageApi.capture.complete(captureKey);
  } catch (error) {
    await pageApi.capture.abort(captureKey);
    throw error;
  }
  return { captureKey, mime: response.headers.get("Content-Type")?.split(";")[0] || undefined };
}
