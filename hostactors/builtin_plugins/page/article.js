// Recognizes a page that is a single article, and removes what surrounds the article.
import { findBoxes, getChildBoxes, pruneBoxes } from "../lib/boxes.js";
import { isDataTable } from "../lib/tables.js";
import { LONG_PROSE_LENGTH, measureText } from "./text-metrics.js";

/** @typedef {import("../lib/boxes.js").Box} Box */
/** @typedef {import("./text-metrics.js").TextMetrics} TextMetrics */

const ARTICLE_BODY = "[itemprop~=articleBody]";
/** A list of articles has several of these, so each identifies an article only if it is unique. */
const ARTICLE_ELEMENTS = [
  ARTICLE_BODY,
  "[itemtype$=Article], [itemtype$=BlogPosting]",
  ".hentry",
  ".entry-content",
  ".article-body, .article-content, .story-body",
  ".post-content, .post-body",
];
const ARTICLE_METADATA =
  'meta:is([property="og:type"], [name="og:type"])[content=article i], meta[property^="article:"]';
const ARTICLE_TYPE = /"@type"\s*:\s*\[?\s*"(\w*Article|BlogPosting)"/;
const DISCUSSION_TYPE = /\b(DiscussionForumPosting|QAPage|SearchResultsPage)\b/;
const DISCUSSION_PATH =
  /\/(issues?|pulls?|t|threads?|forums?|discussions?|questions|comments|search)(\/|$)|(view|show)t(opic|hread)/i;
const DISCUSSION_HOST = /forum|discuss/;
const MENU_NAME = /\b(nav|navbar|navigation|menu|breadcrumbs?|footer)\b/;
const COMMENT_NAME =
  /(?<!\b(has|with|no) )\b(comments?|commentlist|disqus|repl(y|ies)|answers)\b(?! (open|closed|enabled))/;
/** Words in a class or ID that mark what surrounds an article. */
const PERIPHERAL_NAME = new RegExp(
  `\\b(${`related\\w* recommend\\w* popular trending share sharing sharedaddy social newsletter subscribe subscription
  signup promo ads? advert\\w* sponsor\\w* outbrain taboola sidebar footer breadcrumbs? tags cookies? modal popup
  pagination toolbar`.replace(/\s+/g, "|")})\\b`,
);
/** An unmarked article has at least this much prose before its comments. */
const ARTICLE_LENGTH_MIN = 300;
/** A larger share of the page's prose is content, whatever its class. */
const PERIPHERAL_SHARE_MAX = 0.4;
/** The body of an article has a container with at least this much prose, whereas a list of teasers does not. */
const BODY_LENGTH_MIN = 500;
/** A `<div>` with less link text is a credit or a source reference. */
const LINK_BLOCK_LENGTH_MIN = 40;

/**
 * Returns `page` without comments, related links and promotions, or undefined if it is not a single article.
 * @param {Box} page
 */
export function pruneArticle(page) {
  const { ownerDocument } = page.element;
  if (isDiscussion(ownerDocument)) return undefined;
  const getMetrics = measureText(page);
  const titled = findTitledArticle(page, getMetrics);
  if (!declaresArticle(ownerDocument) && (!titled || hasReplies(page, titled, getMetrics))) return undefined;

  const isMarked = (/** @type {Box} */ box) => box.element.matches(ARTICLE_BODY);
  const marked = findBoxes(
    page,
    (box) => isMarked(box) && getMetrics(box).length,
    (box) => !isMarked(box),
  );
  const [firstComment] = findBoxes(page, (box) => isCommentSection(box) && getMetrics(box).proseLength);
  const proseLength = firstComment ? getMetrics(firstComment).proseOffset : getMetrics(page).proseLength;
  // Some sites mark only a teaser.
  const hasMarkedBody = marked.length === 1 && getMetrics(marked[0]).length >= proseLength / 4;
  if (!hasMarkedBody && proseLength < ARTICLE_LENGTH_MIN) return undefined;

  const root = hasMarkedBody ? marked[0] : (titled ?? page);
  const withoutComments = pruneBoxes(root, isCommentSection);
  const getArticleMetrics = measureText(withoutComments);
  const articleLength = getArticleMetrics(withoutComments).proseLength;
  const body = findBody(withoutComments, getArticleMetrics);
  return pruneBoxes(body ?? withoutComments, (box) => {
    if (box.layout !== "block" || box.isPreformatted) return false;
    const words = getNameWords(box);
    const share = getArticleMetrics(box).proseLength / (articleLength || 1);
    // A slideshow that outweighs an article of normal length was embedded from another page.
    if (/\b(gallery|slideshow)\b/.test(words))
      return share > 0.5 && (1 - share) * articleLength > LONG_PROSE_LENGTH;
    if (share > PERIPHERAL_SHARE_MAX) return false;
    if (PERIPHERAL_NAME.test(words) || box.element.matches("aside, footer")) return true;
    return body !== undefined && isLinkBlock(box, getArticleMetrics);
  });
}

/**
 * Returns the page's only `<article>` with a title and several paragraphs, unless it is one of a series.
 * @param {Box} page
 * @param {TextMetrics} getMetrics
 */
function findTitledArticle(page, getMetrics) {
  const articles = findBoxes(page, ({ tag }) => tag === "article");
  const [article, second] = articles.filter((box) => getMetrics(box).proseLength > LONG_PROSE_LENGTH);
  if (second || !article?.element.querySelector("h1")) return undefined;
  const isPeer = (/** @type {Box} */ box) =>
    box.element.parentElement === article.element.parentElement || getSignature(box) === getSignature(article);
  return articles.filter(isPeer).length === 1 ? article : undefined;
}

/**
 * Returns whether comments follow the start of `article`, which may then be the description of an issue.
 * @param {Box} page
 * @param {Box} article
 * @param {TextMetrics} getMetrics
 */
function hasReplies(page, article, getMetrics) {
  return findBoxes(page, isCommentSection).some((box) => {
    return getMetrics(box).length > 0 && getMetrics(box).proseOffset > getMetrics(article).proseOffset;
  });
}

/**
 * Returns the smallest box that contains the body of an article, or undefined if no body is evident.
 *
 * A template gives every part of the body the same tag and class, even where advertisements or figures divide
 * it. The body is the group of such containers that holds most of the prose.
 * @param {Box} root
 * @param {TextMetrics} getMetrics
 */
function findBody(root, getMetrics) {
  const sumParagraphs = (/** @type {Box[]} */ boxes) =>
    boxes.reduce((sum, box) => sum + getMetrics(box).paragraphLength, 0);
  const containers = findBoxes(root, (box) => getMetrics(box).paragraphLength);
  const group = [...Map.groupBy(containers, getSignature).values()].find(
    (boxes) => sumParagraphs(boxes) > getMetrics(root).proseLength / 2,
  );
  if (!group?.some((box) => getMetrics(box).paragraphLength > BODY_LENGTH_MIN)) return undefined;
  // A part without prose, such as a list or a short reply, is recognized by its class.
  const isPart = (/** @type {Box} */ box) =>
    getSignature(box) === getSignature(group[0]) && getMetrics(box).length;
  const parts = group[0].element.classList.length ? findBoxes(root, isPart) : group;
  // The opening paragraphs are often outside the container: in an ancestor, or in a preceding sibling.
  const openings = containers.slice(0, containers.indexOf(group[0])).filter(({ element }) => {
    return element.contains(group[0].element) || element.parentElement === group[0].element.parentElement;
  });
  // Code and data anywhere, and text beside the container, are content even without prose.
  const supplements = findBoxes(root, (box) => {
    if (box.tag === "pre" || isDataTable(box)) return true;
    const { length, linkLength } = getMetrics(box);
    const isSibling = box.element.parentElement === group[0].element.parentElement;
    return isSibling && /^(p|[uod]l|blockquote)$/.test(box.tag) && linkLength < length / 2;
  });
  return findCommonAncestor(root, new Set([...openings, ...parts, ...supplements]));
}

/** @param {Box} box */
function getSignature({ tag, element }) {
  return `${tag}.${element.classList[0] ?? ""}`;
}

/**
 * Returns the lowest box under `root` that contains every one of `boxes` that `root` contains.
 * @param {Box} root
 * @param {Set<Box>} boxes
 * @returns {Box | undefined}
 */
function findCommonAncestor(root, boxes) {
  if (boxes.has(root)) return root;
  const ancestors = getChildBoxes(root).flatMap((child) => findCommonAncestor(child, boxes) ?? []);
  // A cell or an item is rendered only as a part of its table or list.
  return ancestors.length > 1 || /^(t[rdh]|tbody|li)$/.test(ancestors[0]?.tag) ? root : ancestors[0];
}

/**
 * Returns whether `box` is a container of links to other pages. Lists of references are not.
 * @param {Box} box
 * @param {TextMetrics} getMetrics
 */
function isLinkBlock(box, getMetrics) {
  const { length, linkLength } = getMetrics(box);
  if (box.tag !== "div" || linkLength <= Math.max(length / 2, LINK_BLOCK_LENGTH_MIN)) return false;
  return !box.element.querySelector("table, pre, ol, [href^='#']:not([href='#'])");
}

/**
 * Returns whether `box` is navigation that is marked only by its class or ID.
 * @param {Box} box
 * @param {TextMetrics} getMetrics
 */
export function isMenu(box, getMetrics) {
  const { length, linkLength } = getMetrics(box);
  return /^(div|ul)$/.test(box.tag) && linkLength > length / 2 && MENU_NAME.test(getNameWords(box));
}

/** @param {Box} box */
export function isCommentSection(box) {
  if (box.layout !== "block" || box.isPreformatted || !COMMENT_NAME.test(getNameWords(box))) return false;
  return !box.element.matches(ARTICLE_BODY) && !box.element.querySelector(`${ARTICLE_BODY}, h1`);
}

/**
 * Returns the lowercase words of the ID and classes, which may be in camel, snake or kebab case.
 * @param {Box} box
 */
function getNameWords({ element }) {
  // An ID that is derived from a section's heading, such as "related-work", describes content.
  const id =
    element.matches("section, h1, h2, h3, h4, h5, h6") && element.id !== "comments"
      ? ""
      : element.getAttribute("id");
  const names = `${id ?? ""}, ${element.getAttribute("class") ?? ""}`.replace(/\b(tag|category)-\S+/g, "");
  return names.replace(/(?<=[a-z])(?=[A-Z])|[-_]+/g, " ").toLowerCase();
}

/** Returns the JSON-LD of `ownerDocument`. @param {Document} ownerDocument */
function getLinkedData(ownerDocument) {
  const scripts = [...ownerDocument.querySelectorAll('script[type="application/ld+json"]')];
  return scripts.map((script) => script.textContent).join();
}

/** @param {Document} ownerDocument */
function isDiscussion(ownerDocument) {
  const { hostname, pathname } = new URL(ownerDocument.URL);
  if (DISCUSSION_HOST.test(hostname) || DISCUSSION_PATH.test(pathname)) return true;
  const itemTypes = [...ownerDocument.querySelectorAll("[itemtype]")].map((item) =>
    item.getAttribute("itemtype"),
  );
  return DISCUSSION_TYPE.test(getLinkedData(ownerDocument) + itemTypes.join());
}

/** @param {Document} ownerDocument */
function declaresArticle(ownerDocument) {
  if (ARTICLE_TYPE.test(getLinkedData(ownerDocument)) || ownerDocument.querySelector(ARTICLE_METADATA))
    return true;
  return ARTICLE_ELEMENTS.some((selector) => ownerDocument.querySelectorAll(selector).length === 1);
}
