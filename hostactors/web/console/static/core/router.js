// Hash routing. The fragment contains IDs and filters but never an operation's input, because browsers write
// their history to disk.

/** @typedef {{ segments: string[], query: URLSearchParams }} Route */

/** @type {Map<string, { hash: string, scrollTop: number }>} The last visit to each path. */
const lastVisits = new Map();

/**
 * @param {string} [hash]
 * @returns {Route}
 */
export function parseRoute(hash = location.hash) {
  const [path, search] = hash.slice(1).split("?");
  // Unlike decodeURIComponent, URLSearchParams does not throw on malformed percent-encoding.
  const decodeSegment = (/** @type {string} */ segment) => new URLSearchParams(`s=${segment}`).get("s") ?? "";
  return { segments: path.split("/").filter(Boolean).map(decodeSegment), query: new URLSearchParams(search) };
}

/** @param {URLSearchParams} query */
export function getOffset(query) {
  return Number(query.get("offset")) || 0;
}

/**
 * @param {string[]} segments
 * @param {Record<string, string | number | undefined>} [query] Falsy values are omitted.
 */
export function buildHref(segments, query = {}) {
  const entries = Object.entries(query).filter(([, value]) => value);
  const search = String(new URLSearchParams(entries.map(([name, value]) => [name, String(value)])));
  return `#/${segments.map(encodeURIComponent).join("/")}${search && "?"}${search}`;
}

/**
 * Returns the href of the last visit to the path `segments`, including its filters and offset.
 * @param {string[]} segments
 */
export function getLastHref(segments) {
  const path = buildHref(segments);
  return lastVisits.get(path)?.hash ?? path;
}

/** @param {Parameters<typeof buildHref>} route */
export function navigateTo(...route) {
  location.hash = buildHref(...route);
}

/**
 * Merges `changes` into the query without adding a history entry.
 * @param {Record<string, string | number>} changes
 */
export function updateQuery(changes) {
  const { segments, query } = parseRoute();
  history.replaceState(null, "", buildHref(segments, { ...Object.fromEntries(query), ...changes }));
}

/**
 * Records the filters and the scroll position of the view at `previousHash`.
 * @param {string} previousHash
 * @returns {number} The scroll position to restore, if this navigation returns from a detail view. Otherwise 0.
 */
export function recordNavigation(previousHash) {
  const [previousSegments, currentSegments] = [parseRoute(previousHash).segments, parseRoute().segments];
  const visit = lastVisits.get(buildHref(currentSegments));
  lastVisits.set(buildHref(previousSegments), { hash: previousHash, scrollTop: scrollY });
  const isShorterPath = currentSegments.length < previousSegments.length;
  return isShorterPath && visit?.hash === location.hash ? visit.scrollTop : 0;
}
