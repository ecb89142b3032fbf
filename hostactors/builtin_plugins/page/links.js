// Lists the links and media in a box tree.
import { findBoxes } from "../lib/boxes.js";
import { renderText } from "../lib/markdown.js";
import { collapseWhitespace } from "../lib/page.js";
import { getImageUrl, getLinkUrl, listPlayerUrls } from "../lib/urls.js";

/** @typedef {import("../lib/boxes.js").Box} Box */

export const LABEL_LENGTH_MAX = 300;
/** A longer URL embeds data, and could fill a result by itself. */
export const URL_LENGTH_MAX = 8192;

/**
 * Returns the first item for each URL.
 * @template {{url?: string}} T
 * @param {T[]} items
 */
function deduplicateByUrl(items) {
  const usable = items.filter(({ url }) => url && url.length <= URL_LENGTH_MAX);
  return [...Map.groupBy(usable, ({ url }) => url).values()].map(([first]) => first);
}

/** @param {Box} root */
export function findAnchors(root) {
  return findBoxes(root, ({ tag }) => tag === "a");
}

/** @param {Box} root */
export function listLinks(root) {
  const links = findAnchors(root).map((anchor) => {
    const label = renderText(anchor) || anchor.element.ariaLabel;
    return { text: collapseWhitespace(label, LABEL_LENGTH_MAX), url: getLinkUrl(anchor.element) };
  });
  // An image and its caption often link to the same URL; the link that has text is preferred.
  const labelledUrls = new Set(links.filter(({ text }) => text).map(({ url }) => url));
  return deduplicateByUrl(links.filter(({ text, url }) => text || !labelledUrls.has(url)));
}

/** @param {Box} root */
export function listMedia(root) {
  const media = findBoxes(root, ({ tag }) => /^(img|video|audio)$/.test(tag)).flatMap(({ tag, element }) => {
    const label = element.getAttribute("alt") || element.getAttribute("title") || element.ariaLabel;
    const description = collapseWhitespace(label, LABEL_LENGTH_MAX);
    if (tag === "img") {
      const image = /** @type {HTMLImageElement} */ (element);
      const url = getImageUrl(image);
      const isLoaded = image.naturalWidth > 0 && image.currentSrc === url;
      return [
        {
          kind: "image",
          description,
          url,
          ...(isLoaded && { width: image.naturalWidth, height: image.naturalHeight }),
        },
      ];
    }
    return listPlayerUrls(element).map((url) => ({ kind: tag, description, url }));
  });
  return deduplicateByUrl(media);
}
