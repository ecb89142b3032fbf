// Runs in each tab of the site, before the site's own scripts, with the tab's cookies.

/**
 * An error's `code` is reported to the caller as the reason. Its message is not.
 * @type {Record<number, string>}
 */
const REASON_BY_STATUS = { 401: "login_required", 404: "not_found", 429: "rate_limited" };

/**
 * @param {string} path
 * @param {Record<string, any>} query
 * @param {AbortSignal} signal Aborted when the caller cancels.
 */
async function fetchJson(path, query, signal) {
  const response = await fetch(`/api/${path}?${new URLSearchParams(query)}`, { signal });
  if (response.ok) return response.json();
  throw Object.assign(new Error(`The site returned HTTP ${response.status}.`), {
    code: REASON_BY_STATUS[response.status],
    noEffect: true, // This plugin sends only GET requests.
    retryAfterSeconds: Number(response.headers.get("Retry-After")),
  });
}

// The host validates `input` and `data` against plugin.json.
pageApi.operations.handle("search", async ({ input, cursor, limit, signal }) => {
  const offset = Number(cursor);
  const { moons, total } = await fetchJson("search", { q: input.query, offset, limit }, signal);
  const nextOffset = offset + moons.length;
  return {
    data: { items: moons },
    count: moons.length,
    hasMore: nextOffset < total,
    nextCursor: String(nextOffset),
  };
});

pageApi.operations.handle("detail", async ({ input, signal }) => {
  return { data: await fetchJson("moon", { id: input.id }, signal), count: 1 };
});

// A page script only describes a file. The hook in hooks.js asks the host to download it.
pageApi.operations.handle("resolve", async ({ input, signal }) => {
  const { id, name } = await fetchJson("moon", { id: input.id }, signal);
  return { data: { id, title: `${name} to scale`, url: `${location.origin}/charts/${id}.svg` }, count: 1 };
});

// The host sends no call to a tab until it reports that it is ready.
if (document.readyState === "loading") {
  await new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));
}
const { user } = document.body.dataset;
pageApi.operations.setState({ ready: true, login: user ? "authenticated" : "required", context: user });
