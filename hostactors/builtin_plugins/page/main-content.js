// Selects the main content of a page.
//
// Every page loses its navigation, banners and consent prompts. A page that is a single article is then
// reduced to the article's title and body. Any other page, such as an issue, a forum thread or a result list,
// retains its whole `<main>` or, without one, the container that holds nearly all of its text and whatever
// continues that text.
import { findBoxes, getChildBoxes, getTextContent, pruneBoxes } from "../lib/boxes.js";
import { isDataTable } from "../lib/tables.js";
import { isCommentSection, isMenu, pruneArticle } from "./article.js";
import { LONG_PROSE_LENGTH, measureText } from "./text-metrics.js";

/** @typedef {import("../lib/boxes.js").Box} Box */

const BOILERPLATE = `nav, dialog, [role=navigation], [role=banner], [role=contentinfo], [role=search],
  [role=complementary], [role=dialog], [role=alertdialog], [role=menu], [role=menubar], [role=toolbar],
  aside:not([role=note], [role^=doc-], [class*=note], main *, article *),
  :is(header, footer):not(main *, article *, section *, blockquote *, [role=main] *),
  button:not([aria-expanded], :is(h1, h2, h3, h4, h5, h6, p, th, td, dd, [role=row]) *),
  .noprint, .navbox, .mw-editsection, .mw-jump-link, .mw-cite-backlink`;
const DIALOG = "dialog, [role=dialog], [role=alertdialog]";
const PROMPT_TEXT = /cookie|consent|newsletter|subscribe/i;
const TEXT_BLOCK = /^(p|h[1-6]|pre|ul|ol|dl|blockquote|figure)$/;
const TEXT_SHARE_MIN = 0.8;
/** Link text counts for less because menus consist of it, but it counts because indexes do too. */
const LINK_WEIGHT = 0.25;

/** @param {Box} page @returns {Box} */
export function selectMainContent(page) {
  const body = selectBody(page);
  const hasTitle = findBoxes(body, ({ tag }) => tag === "h1").length > 0;
  const selected = new Set(findBoxes(body, () => true).map(({ element }) => element));
  const isMissing = (/** @type {Box} */ { element }) => !selected.has(element);
  const heading = hasTitle ? [] : findBannerHeading(page).filter(isMissing);
  const dialogs = findBoxes(page, isContentDialog, (box) => !isContentDialog(box)).filter(isMissing);
  return heading.length || dialogs.length ? { ...page, children: [...heading, body, ...dialogs] } : body;
}

/**
 * Returns the title and lead paragraphs of a top-level `<header>`, which otherwise counts as a banner.
 * @param {Box} page
 */
function findBannerHeading(page) {
  const headers = findBoxes(page, ({ tag, element }) => tag === "header" && element.matches(BOILERPLATE));
  const header = headers.find((box) => findBoxes(box, isPageTitle).length);
  const isText = (/** @type {Box} */ box) => isPageTitle(box) || box.tag === "p";
  return header ? findBoxes(header, isText, (box) => box === header || !box.element.matches(BOILERPLATE)) : [];
}

/**
 * Returns whether `box` is an open dialog other than a consent or subscription prompt.
 * @param {Box} box
 */
function isContentDialog(box) {
  if (!box.element.matches(DIALOG) || PROMPT_TEXT.test(getTextContent(box))) return false;
  // A site may hide a closed dialog off screen, so the role alone does not show that it is open.
  return box.element.matches("[open], [aria-modal=true]") || findBoxes(box, isDataTable).length > 0;
}

/** A heading that is a link is usually the site's name. @param {Box} box */
function isPageTitle({ tag, element }) {
  return tag === "h1" && !element.querySelector("a[href]");
}

/** @param {Box} page @returns {Box} */
function selectBody(page) {
  const isMain = (/** @type {Box} */ { tag, element }) =>
    tag === "main" || element.getAttribute("role") === "main";
  const content = pruneBoxes(
    page,
    (box) => box.element.matches(BOILERPLATE) && !findBoxes(box, isMain).length,
  );
  const article = pruneArticle(content);
  if (article) return prependTitle(narrowContent(article, true), content);
  const mains = findBoxes(content, isMain, (box) => !isMain(box) && !box.tag.endsWith("frame"));
  if (mains.length) return { ...content, children: mains };
  const getMetrics = measureText(content);
  const withoutMenus = pruneBoxes(content, (box) => isMenu(box, getMetrics));
  return prependTitle(narrowContent(withoutMenus, false), content);
}

/**
 * Descends into the child that holds most of the text, and drops its siblings unless they continue that text.
 * @param {Box} root
 * @param {boolean} isArticle
 */
function narrowContent(root, isArticle) {
  const getMetrics = measureText(root);
  const { length, proseLength } = getMetrics(root);
  const usesProse = isArticle || proseLength > Math.max(LONG_PROSE_LENGTH, length / 4);
  /** @param {Box} box */
  function getWeight(box) {
    const metrics = getMetrics(box);
    return usesProse ? metrics.proseLength : metrics.length - (1 - LINK_WEIGHT) * metrics.linkLength;
  }
  /** @param {Box} sibling @param {Box} largest */
  function isContent(sibling, largest) {
    const { length, linkLength, proseLength, proseOffset } = getMetrics(sibling);
    if (TEXT_BLOCK.test(sibling.tag)) return !usesProse || linkLength <= length / 2;
    const isIntroduction = proseOffset <= getMetrics(largest).proseOffset && proseLength > length / 2;
    const isSection = sibling.tag === "section" && largest.tag === "section" && linkLength < length / 2;
    const hasData = findBoxes(sibling, (box) => box.tag === "pre" || isDataTable(box)).length > 0;
    if (isIntroduction || isSection || hasData) return true;
    return (
      !isArticle && findBoxes(sibling, (box) => isCommentSection(box) || box.tag.endsWith("frame")).length > 0
    );
  }
  /** Layout grids also repeat a class, so in an article only posts count without prose. @param {Box} box */
  function hasText(box) {
    const isPost = !isArticle || box.element.matches("[class*=post i], [class*=message i]");
    return (isPost ? getMetrics(box).length : getWeight(box)) > 0;
  }
  /** @param {Box} box @returns {Box} */
  function narrowBox(box) {
    const siblings = getChildBoxes(box);
    const largest = siblings.find((child) => getWeight(child) > TEXT_SHARE_MIN * getWeight(box));
    if (largest?.layout !== "block" || TEXT_BLOCK.test(largest.tag) || isDataTable(largest)) return box;
    /** @param {Box} sibling */
    const continuesSeries = (sibling) =>
      sibling !== largest && isSameSeries(sibling, largest) && hasText(sibling);
    if (siblings.some(continuesSeries)) return box;
    const children = box.children.filter((child) => {
      return typeof child === "string" || child === largest || isContent(child, largest);
    });
    return { ...box, children: children.map((child) => (child === largest ? narrowBox(largest) : child)) };
  }
  return narrowBox(root);
}

/**
 * Returns whether two siblings are posts of one thread or sections of one text.
 * @param {Box} first
 * @param {Box} second
 */
function isSameSeries(first, second) {
  if (first.tag !== second.tag) return false;
  return (
    /^(article|section|tr)$/.test(first.tag) || second.element.classList.contains(first.element.classList[0])
  );
}

/**
 * Adds the page's heading to `body` if narrowing has removed it.
 * @param {Box} body
 * @param {Box} page
 * @returns {Box}
 */
function prependTitle(body, page) {
  if (findBoxes(body, ({ tag }) => tag === "h1").length) return body;
  const [title] = findBoxes(page, isPageTitle);
  return title ? { ...page, children: [title, body] } : body;
}
