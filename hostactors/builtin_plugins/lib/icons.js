// Reads a table cell that displays only icons, such as a check mark, and would otherwise be empty.
import { collapseWhitespace } from "./page.js";

/** @typedef {import("./boxes.js").Box} Box */

const CLASS_LENGTH_MAX = 60;

/**
 * Gives each icon in `cell` its accessible name as text, or marks it as unread if it has none.
 * @param {Box} cell
 */
export function labelIcons(cell) {
  if (!cell.element.ownerDocument.defaultView || hasReadableContent(cell)) return;
  const icons = findIcons(cell);
  // `innerText` includes the text that only screen readers get.
  const text = icons.length && collapseWhitespace(/** @type {HTMLElement} */ (cell.element).innerText);
  if (text) return void (cell.children = [text]);
  for (const icon of icons) {
    const labelled = icon.element.closest("[aria-label], [title]");
    const label = cell.element.contains(labelled) && (labelled?.ariaLabel || labelled?.getAttribute("title"));
    // The class is often all that distinguishes a check mark from a cross.
    const className = collapseWhitespace(icon.element.getAttribute("class"), CLASS_LENGTH_MAX);
    icon.layout = "spaced";
    if (label) icon.children = [collapseWhitespace(label)];
    else icon.unread = { kind: className ? `icon (${className})` : "icon" };
  }
}

/** @param {Box | string} box @returns {boolean} */
function hasReadableContent(box) {
  if (typeof box === "string") return /\S/.test(box);
  return Boolean(box.formula || box.unread) || box.tag === "img" || box.children.some(hasReadableContent);
}

/** @param {Box} parent @returns {Box[]} */
function findIcons(parent) {
  return parent.children.flatMap((child) => {
    if (typeof child === "string") return [];
    return isIcon(child) ? [child] : findIcons(child);
  });
}

/** Detects an inline SVG, a glyph of an icon font, or a CSS image. @param {Box} box */
function isIcon({ element, tag }) {
  if (tag === "svg" || /\p{Co}/u.test(getComputedStyle(element, "::before").content)) return true;
  const { backgroundImage, maskImage } = getComputedStyle(element);
  return !element.firstElementChild && (backgroundImage + maskImage).includes("url(");
}
