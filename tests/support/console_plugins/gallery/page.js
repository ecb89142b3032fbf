// The Gallery page script. Its results contain the markup from the page's `<meta name=markup>` element.
const { handle, setState } = pageApi.operations;
const getMarkup = () => document.querySelector("meta[name=markup]")?.getAttribute("content") ?? "";
const ITEM_COUNT = 7;
Object.assign(window, { galleryHasRun: true });

/** @param {number} index */
const createItem = (index) => ({
  id: `work-${index}`,
  title: `Work ${index} ${getMarkup()}`,
  pageUrl: index % 2 ? "javascript:window.owned=true" : `${location.origin}/${index}`,
  note: getMarkup(),
  capabilities: ["detail", "text", "resolve", getMarkup()],
});

handle("search", ({ cursor, limit }) => {
  const start = Number(cursor);
  const end = Math.min(start + limit, ITEM_COUNT);
  const items = Array.from({ length: end - start }, (_, index) => createItem(start + index));
  return { data: { items }, count: items.length, hasMore: end < ITEM_COUNT, nextCursor: String(end) };
});
handle("detail", ({ input }) => ({
  data: { title: `About ${input.id} ${getMarkup()}`, tab: document.title },
}));
handle("text", ({ input }) => ({ data: { text: `The text of ${input.id}\n${getMarkup()}` } }));
handle("echo", ({ input }) => ({ data: { text: JSON.stringify(input) } }));
handle("account", () => ({ data: {} }));

handle("resolve", ({ input }) => ({
  data: { id: input.id, title: `${input.id} ${getMarkup()}`, pageUrl: location.origin, note: getMarkup() },
}));

let hasFailed = false;
handle("flaky", () => {
  hasFailed = !hasFailed;
  if (hasFailed) throw Object.assign(new Error(`Broken ${getMarkup()}`), { code: "site_changed" });
  return { data: { text: "Recovered" } };
});

handle("write", async ({ signal, report }) => {
  await report(40);
  if (!signal.aborted) await new Promise((resolve) => signal.addEventListener("abort", resolve));
  return { data: {} };
});

handle("post", ({ input }) => ({ data: { text: `Posted ${input.id}` } }));
handle("reject", () => {
  const properties = { code: "rate_limited", noEffect: true, siteMessage: `Slow down ${getMarkup()}` };
  throw Object.assign(new Error("HTTP 429"), properties, { retryAfterSeconds: 2 });
});

// Ignores its abort signal, so it retains the tab's lease after its timeout.
handle("stall", () => new Promise(() => {}));

// The script is injected after DOMContentLoaded if the tab loaded before the host attached to it.
if (document.readyState === "loading") addEventListener("DOMContentLoaded", reportReady);
else reportReady();

Object.assign(window, { setLogin: (/** @type {any} */ login) => setState({ ready: true, login }) });

function reportReady() {
  setState({ ready: true, login: location.search.includes("guest") ? "required" : "authenticated" });
}
