// The URLs that links and images refer to.

const LAZY_SOURCE_ATTRIBUTES =
  "src original original-src lazy-src lazy lazyload actualsrc echo".split(" ").map((name) => `data-${name}`);
/** Those attributes may instead hold a flag, such as `data-lazy="true"`, or an unexpanded template. */
const LAZY_SOURCE_VALUE = /^(?=.*[./?])[^{}]+$/s;
const LAZY_SOURCE_SET_ATTRIBUTES = ["data-srcset", "data-lazy-srcset"];

/**
 * Returns the absolute URL that the browser would request for `reference`, if it matches `schemes`.
 * An anchor encodes the query in the document's encoding, whereas `new URL` always uses UTF-8.
 * @param {string | null | undefined} reference
 * @param {Document} ownerDocument
 */
export function resolveUrl(reference, ownerDocument, schemes = /^(https?|blob):$/) {
  if (!reference) return undefined;
  const anchor = /** @type {HTMLAnchorElement} */ (
    ownerDocument.createElementNS("http://www.w3.org/1999/xhtml", "a")
  );
  anchor.href = reference;
  return schemes.test(anchor.protocol) ? anchor.href : undefined;
}

/**
 * Returns the target of `link`, unless it only scrolls its document. `#/` and `#!` start an application's
 * route.
 * @param {Element} link
 * @param {RegExp} [schemes]
 */
export function getLinkUrl(link, schemes) {
  const reference = link.getAttribute("href") ?? link.getAttribute("xlink:href");
  const url = resolveUrl(reference, link.ownerDocument, schemes);
  const [target, fragment] = url?.split("#") ?? [];
  const isFragmentLink =
    fragment !== undefined && !/^[/!]/.test(fragment) && target === link.ownerDocument.URL.split("#")[0];
  return isFragmentLink ? undefined : url;
}

/**
 * Returns the URL of `image`. A lazy loader shows a placeholder, and stores the URL in an attribute or
 * `<noscript>`.
 * @param {HTMLImageElement} image
 */
export function getImageUrl(image) {
  const pictureSources = image.parentElement?.localName === "picture" ? image.parentElement.children : [];
  const fallback = image.nextElementSibling?.localName === "noscript" ? image.nextElementSibling : undefined;
  const references = [
    ...LAZY_SOURCE_ATTRIBUTES.map((name) => LAZY_SOURCE_VALUE.exec(image.getAttribute(name) ?? "")?.[0]),
    ...LAZY_SOURCE_SET_ATTRIBUTES.map((name) => selectLargestSource(image.getAttribute(name))),
    /<img\b[^>]*?\ssrc=["']?([^"'\s>]+)/i.exec(fallback?.innerHTML ?? "")?.[1].replaceAll("&amp;", "&"),
    image.currentSrc,
    selectLargestSource(image.getAttribute("srcset")),
    image.getAttribute("src"),
    ...[...pictureSources].map((source) =>
      selectLargestSource(source.getAttribute("data-srcset") ?? source.getAttribute("srcset")),
    ),
  ];
  return references.map((reference) => resolveUrl(reference, image.ownerDocument)).find(Boolean);
}

/**
 * Returns the sources of a `<video>` or `<audio>`. A `blob:` URL is omitted, because it is usually a
 * MediaSource, which cannot be fetched.
 * @param {Element} player
 */
export function listPlayerUrls(player) {
  return [player, ...player.querySelectorAll("source")].flatMap((source) => {
    return resolveUrl(source.getAttribute("src"), player.ownerDocument, /^https?:$/) ?? [];
  });
}

/** @param {string | null} sourceSet The value of a `srcset` attribute, whose URLs may contain commas. */
function selectLargestSource(sourceSet) {
  const candidates = [...(sourceSet ?? "").matchAll(/([^\s,]\S*?)(?:,+(?:\s|$)|\s+([\d.]+)[wx]|\s|$)/g)];
  return candidates.sort((first, second) => Number(second[2] ?? 1) - Number(first[2] ?? 1))[0]?.[1];
}
