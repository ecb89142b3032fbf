// Captures the part of the page that a call selects, waiting for an application to render it.
import { buildBoxTree, findBoxes, getTextContent, pruneBoxes } from "../lib/boxes.js";
import { withNativeBuiltins } from "../lib/builtins.js";
import { collapseWhitespace, createError } from "../lib/page.js";
import { isBusyTable } from "../lib/tables.js";
import { selectMainContent } from "./main-content.js";

/** @typedef {import("../lib/boxes.js").Box} Box */
/** @typedef {{scope?: "main" | "page", selector?: string}} Selection */

const CONTENT_TIMEOUT_SECONDS = 10;
const POLL_INTERVAL_MS = 200;
/** A splash screen has less text than this. */
const SPLASH_LENGTH_MAX = 200;
/** Beside a loading message, shorter text is the application's name or slogan. */
const APPLICATION_NAME_LENGTH_MAX = 60;
const MEDIA = "img:not([src*=logo]), video, audio";
const LOADING_TEXT =
  /^\W*((loading|please wait|initiali[sz]ing)\b.{0,40}(\.\.\.|…)|loading|please wait|(正在)?加载中?)\W*$/i;
const LOADING_INDICATOR = `[aria-busy=true], [role=progressbar]:not([aria-valuenow]), progress:not([value]),
  ${["splash", "spinner", "skeleton", "loading", "preloader"].map((name) => `[id*=${name} i], [class*=${name} i]`)}`;

/**
 * Returns the box tree of `selection`. Throws if the page still has no content after the timeout.
 * @param {Selection} selection
 * @param {AbortSignal} signal
 */
export async function waitForContent(selection, signal) {
  // A hidden tab delays chained timers by up to a minute, so the deadline has a timer of its own.
  let hasTimedOut = false;
  const deadline = sleepFor(CONTENT_TIMEOUT_SECONDS * 1000).then(() => (hasTimedOut = true));
  for (;;) {
    const content = withNativeBuiltins(() => captureContent(selection, hasTimedOut));
    if (content) return content;
    await Promise.race([deadline, sleepFor(POLL_INTERVAL_MS)]);
    signal.throwIfAborted();
  }
}

/** @param {number} milliseconds */
function sleepFor(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/**
 * Returns undefined while the content is loading.
 * @param {Selection} selection
 * @param {boolean} hasTimedOut
 */
function captureContent({ scope = "main", selector }, hasTimedOut) {
  if (selector && !CSS.supports(`selector(:is(${selector}))`)) throw createSelectorError();
  const page = buildBoxTree(document.documentElement);
  const selected = selector ? findBoxes(page, ({ element }) => element.matches(selector))[0] : undefined;
  const content = selected ?? (selector || scope === "page" ? page : selectMainContent(page));
  const isFrameLoading = findBoxes(content, ({ unread, element }) => {
    return unread?.kind === "loading frame" && element.getAttribute("loading") !== "lazy";
  }).length;
  if (!hasTimedOut && (isFrameLoading || findBoxes(content, isBusyTable).length)) return undefined;

  const isEmpty = !hasContent(content);
  // Only a script can add content later.
  if (
    isEmpty &&
    document.querySelector("script:not([type*=json])") &&
    (!selected || getTextContent(selected).trim())
  ) {
    if (!hasTimedOut) return undefined;
    const advice = document.hidden
      ? "The tab is hidden, and some applications render only while visible: show it and repeat the call."
      : "Repeat the call once it has loaded.";
    const scopeAdvice = hasContent(page) ? " scope=page reads the text outside the main content." : "";
    const message = `The page displayed no content within ${CONTENT_TIMEOUT_SECONDS} s. ${advice}${scopeAdvice}`;
    throw createError(undefined, message, { noEffect: true, siteMessage: message });
  }
  if (selector && !selected) throw createSelectorError();
  return isEmpty && !selected ? page : content;
}

function createSelectorError() {
  return createError("not_found", "The selector is invalid or matches no displayed element.", {
    noEffect: true,
  });
}

/** Returns whether `root` displays anything other than a loading indicator. @param {Box} root */
function hasContent(root) {
  if (collapseWhitespace(getTextContent(root)).length > SPLASH_LENGTH_MAX) return true;
  /** @param {Box} box */
  const isLoadingMessage = (box) => LOADING_TEXT.test(getTextContent(box).trim());
  const content = pruneBoxes(root, (box) => {
    return isLoadingMessage(box) || (box.tag !== "body" && box.element.matches(LOADING_INDICATOR));
  });
  const { length } = collapseWhitespace(getTextContent(content));
  if (findBoxes(root, isLoadingMessage).length) return length > APPLICATION_NAME_LENGTH_MAX;
  return (
    length > 0 || findBoxes(content, ({ element, unread }) => unread || element.matches(MEDIA)).length > 0
  );
}
