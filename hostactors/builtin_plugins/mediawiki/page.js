import { buildBoxTree, findBoxes, pruneBoxes } from "../lib/boxes.js";
import { renderMarkdown, renderText } from "../lib/markdown.js";
import { collapseWhitespace, createError, splitFileName, waitForDocument } from "../lib/page.js";
import { ARRAY_LENGTH_MAX, countFittingItems, createTextReader, paginateResult } from "../lib/paging.js";
import { callApi, findApiUrl } from "./api.js";
import { createUrlBuilder, reportLoginState, watchLoginState } from "./session.js";

/** @typedef {HostActors.Invocation} Context */
/** @typedef {import("./api.js").Parameters} Parameters */
/** @typedef {{pageid?: number, ns: number, title: string}} WikiPage */

const FILE_NAMESPACE = 6;
/** The host starts at most this many downloads from one result. */
const DOWNLOADS_MAX = 4;
const SUMMARY_LENGTH_MAX = 1000;
const TITLE_HITS_MAX = 100;
const BOILERPLATE = ".mw-editsection, .mw-cite-backlink, .navbox, .noprint, .toc, .mw-empty-elt, .magnify";
/**
 * Starts the ID of a file from a shared repository, such as Wikimedia Commons, which has no local page ID.
 */
const SHARED_FILE_PREFIX = "File:";

let supportsTitleSearch = true;

/** @param {string} html */
function parseHtml(html) {
  return new DOMParser().parseFromString(html, "text/html").body;
}

/** @param {string} title */
function stripNamespace(title) {
  return title.slice(title.indexOf(":") + 1);
}

/** @param {WikiPage} page */
function getPageId({ pageid, title }) {
  return pageid ? String(pageid) : SHARED_FILE_PREFIX + stripNamespace(title);
}

/**
 * @param {WikiPage} page
 * @param {(title: string) => string} buildUrl
 */
function createContentItem(page, buildUrl) {
  return {
    id: getPageId(page),
    title: page.title,
    pageUrl: buildUrl(page.title),
    kind: page.ns === FILE_NAMESPACE ? "file" : "article",
    pluginId: pageApi.pluginId,
    capabilities: page.pageid ? ["detail", "text", "resolve"] : ["detail", "resolve"],
  };
}

/**
 * Returns the API parameters that select the page `id` or `title`, by default the page in this tab.
 * @param {{id?: string, title?: string}} input
 */
function getPageParameters({ id, title }) {
  // The API parses "a|b" as two pages, and no title contains "|".
  if (`${id}${title}`.includes("|")) throw createError("not_found", 'A title or ID cannot contain "|".');
  if (id?.startsWith(SHARED_FILE_PREFIX)) return { titles: id, redirects: 1 };
  if (id !== undefined && !/^\d+$/.test(id)) {
    throw createError("not_found", `The id must be a number or start with "${SHARED_FILE_PREFIX}".`);
  }
  if (id) return { pageids: id, redirects: 1 };
  if (title) return { titles: title, redirects: 1, converttitles: 1 };

  const { mw, RLCONF } = /** @type {any} */ (window);
  return { titles: RLCONF?.wgRelevantPageName ?? mw?.config?.get("wgRelevantPageName"), redirects: 1 };
}

/**
 * @param {Context} context
 * @param {Parameters} parameters
 */
async function fetchPage({ input, signal }, parameters) {
  const { query, continue: continuation } = await callApi(
    { ...getPageParameters(input), ...parameters },
    signal,
  );
  const page = query?.pages?.[0];
  const isSharedFile = Boolean(page?.imagerepository);
  if (!page || page.invalid || page.special || (page.missing && !isSharedFile)) {
    throw createError("not_found", "`id` or `title` matches no page of the wiki.");
  }
  return { page, continuation };
}

/**
 * Returns one chunk of a list, whose cursor is the wiki's continuation token. If `limit` items exceed the
 * size limit of a result, it requests fewer, so that the token still follows the last item.
 * @param {Context} context
 * @param {string} prefix The prefix of the API module's `limit` and `continue` parameters.
 * @param {Parameters} parameters
 * @param {(query: any) => {items: unknown[]}} createData
 */
async function fetchList({ cursor, limit, signal }, prefix, parameters, createData) {
  const tokenName = `${prefix}continue`;
  for (;;) {
    const range = { [`${prefix}limit`]: limit, [tokenName]: cursor || undefined };
    const response = await callApi({ ...parameters, ...range }, signal);
    const data = createData(response.query);
    const count = countFittingItems(data.items);
    if (count === data.items.length) {
      const nextCursor = response.continue?.[tokenName];
      return { data, count, hasMore: nextCursor !== undefined, nextCursor };
    }
    limit = Math.min(count, limit - 1);
  }
}

/**
 * @param {Context} context
 * @param {"title" | "text"} srwhat
 * @param {number} sroffset
 * @param {number} srlimit
 */
function fetchHits({ input, signal }, srwhat, sroffset, srlimit) {
  const criteria = { srsearch: input.query, srnamespace: input.namespace, srwhat };
  return callApi({ list: "search", ...criteria, sroffset, srlimit, srprop: "snippet|timestamp" }, signal);
}

/**
 * MediaWiki's default search matches either titles or text. CirrusSearch, which Wikipedia uses, matches both
 * and rejects a title search.
 * @param {Context} context
 * @returns {Promise<any[]>}
 */
async function fetchTitleHits(context) {
  try {
    return supportsTitleSearch ? (await fetchHits(context, "title", 0, TITLE_HITS_MAX)).query.search : [];
  } catch (error) {
    if (/** @type {Error} */ (error).cause !== "search-title-disabled") throw error;
    supportsTitleSearch = false;
    return [];
  }
}

/**
 * The cursor is an index into the title hits followed by the text hits.
 * @param {Context} context
 */
async function searchPages(context) {
  const offset = Number(context.cursor);
  const titleHits = await fetchTitleHits(context);
  const textResponse = await fetchHits(
    context,
    "text",
    Math.max(offset - titleHits.length, 0),
    context.limit,
  );
  const buildUrl = await createUrlBuilder(context.signal);
  /** @param {any} hit */
  const createItem = (hit) => ({
    ...createContentItem(hit, buildUrl),
    summary: collapseWhitespace(parseHtml(hit.snippet ?? "").textContent, SUMMARY_LENGTH_MAX),
    updatedAt: hit.timestamp,
  });

  // A text hit that duplicates a title hit becomes null, so that it still occupies its index.
  const titleHitIds = new Set(titleHits.map(getPageId));
  const slots = [
    ...titleHits.slice(offset).map(createItem),
    ...textResponse.query.search.map((/** @type {any} */ hit) =>
      titleHitIds.has(getPageId(hit)) ? null : createItem(hit),
    ),
  ];
  const slotCount = countFittingItems(slots.slice(0, context.limit));
  const items = slots.slice(0, slotCount).filter(Boolean);
  const total = titleHitIds.size ? undefined : textResponse.query.searchinfo?.totalhits;
  const hasMore = slots.slice(slotCount).some(Boolean) || Boolean(textResponse.continue);
  return { data: { items, total }, count: items.length, hasMore, nextCursor: String(offset + slotCount) };
}

/** @param {Context} context */
async function listPages(context) {
  const { category, prefix, namespace } = context.input;
  const buildUrl = await createUrlBuilder(context.signal);
  /** @param {WikiPage[]} pages */
  const createData = (pages) => ({ items: pages.map((page) => createContentItem(page, buildUrl)) });
  if (category === undefined) {
    const parameters = {
      list: "allpages",
      apprefix: prefix,
      apnamespace: namespace,
      apfilterredir: "nonredirects",
    };
    return fetchList(context, "ap", parameters, (query) => createData(query.allpages));
  }
  const cmtitle = `Category:${category.replace(/^\s*category:/i, "")}`;
  const parameters = { list: "categorymembers", cmtitle, cmnamespace: namespace };
  /** @param {WikiPage} page */
  const hasPrefix = ({ title }) => title.startsWith(prefix ?? "");
  return fetchList(context, "cm", parameters, (query) => createData(query.categorymembers.filter(hasPrefix)));
}

/**
 * Returns the box tree of a revision's HTML.
 * @param {number} revisionId
 * @param {AbortSignal} signal
 * @param {number} [section]
 */
async function fetchContent(revisionId, signal, section) {
  const parameters = { action: "parse", oldid: revisionId, prop: "text", section, disableeditsection: 1 };
  const body = parseHtml((await callApi(parameters, signal)).parse.text);
  return pruneBoxes(buildBoxTree(body), ({ element }) => element.matches(BOILERPLATE));
}

/** @param {Context} context */
async function getDetail(context) {
  const { page, continuation } = await fetchPage(context, {
    prop: "revisions|categories|imageinfo",
    rvprop: "ids|timestamp|size|contentmodel",
    iiprop: "timestamp|size",
    cllimit: ARRAY_LENGTH_MAX,
    clshow: "!hidden",
  });
  const item = createContentItem(page, await createUrlBuilder(context.signal));
  if (page.missing) {
    const [{ timestamp, size }] = page.imageinfo;
    return { data: { ...item, updatedAt: timestamp, size }, count: 1 };
  }

  const [revision] = page.revisions;
  const leadSection = revision.contentmodel === "wikitext" ? 0 : undefined;
  const lead = await fetchContent(revision.revid, context.signal, leadSection);
  const prose = pruneBoxes(lead, ({ element }) => element.matches("table, .reference"));
  const paragraphs = findBoxes(prose, ({ tag }) => tag === "p").map(renderText);
  const data = {
    ...item,
    summary: collapseWhitespace(paragraphs.find(Boolean), SUMMARY_LENGTH_MAX),
    updatedAt: revision.timestamp,
    revisionId: revision.revid,
    size: revision.size,
    categories: (page.categories ?? []).map((/** @type {WikiPage} */ { title }) => stripNamespace(title)),
  };
  return { data, count: 1, truncated: Boolean(continuation?.clcontinue) };
}

/** @param {Context} context */
function getText(context) {
  return paginateResult(context, async () => {
    const { format = "markdown" } = context.input;
    const rvprop = format === "wikitext" ? "ids|content" : "ids";
    const { page } = await fetchPage(context, { prop: "revisions", rvprop, rvslots: "main" });
    const [revision] = page.revisions;
    const pageUrl = (await createUrlBuilder(context.signal))(page.title);
    const text =
      format === "wikitext"
        ? revision.slots.main.content
        : renderMarkdown(await fetchContent(revision.revid, context.signal));
    const fields = { id: getPageId(page), title: page.title, pageUrl, revisionId: revision.revid, format };
    return createTextReader(text, (chunk, offset) => ({
      ...fields,
      offset,
      length: text.length,
      text: chunk,
    }));
  });
}

/** @param {any} page */
function createFileItem({ title, imageinfo: [file] }) {
  const { stem, extension } = splitFileName(stripNamespace(title));
  const { mime, size, sha1 } = file;
  return { title, name: stem, extension, mime, size, sha1, url: new URL(file.url, location.href).href };
}

/**
 * Describes a page's files. The hook in hooks.js publishes them as resources.
 * @param {Context} context
 */
async function resolveFiles(context) {
  const { download = false } = context.input;
  const fileParameters = { prop: "imageinfo", iiprop: "url|size|mime|sha1" };
  const { page } = await fetchPage(context, fileParameters);
  const fields = { pageUrl: (await createUrlBuilder(context.signal))(page.title), download };
  if (page.imageinfo) return { data: { ...fields, items: [createFileItem(page)] }, count: 1 };

  const limit = download ? Math.min(context.limit, DOWNLOADS_MAX) : context.limit;
  const parameters = { generator: "images", pageids: page.pageid, ...fileParameters };
  return fetchList({ ...context, limit }, "gim", parameters, (query) => {
    // A page may embed a file that was never uploaded.
    const files = (query?.pages ?? []).filter((/** @type {any} */ file) => file.imageinfo?.[0].url);
    return { ...fields, items: files.map(createFileItem) };
  });
}

const HANDLERS = {
  search: searchPages,
  list: listPages,
  detail: getDetail,
  "current-content": getDetail,
  text: getText,
  resolve: resolveFiles,
};

await waitForDocument();
if (findApiUrl()) {
  for (const [operationId, handler] of Object.entries(HANDLERS)) {
    pageApi.operations.handle(operationId, (context) =>
      handler(context).catch((error) => {
        // The session has expired. The timer sends the new state after this call's report.
        if (error.code === "login_required") setTimeout(reportLoginState);
        // Every request is a GET, and resources are published only after the handler has returned.
        throw Object.assign(error, { noEffect: true });
      }),
    );
  }
  await watchLoginState();
}
