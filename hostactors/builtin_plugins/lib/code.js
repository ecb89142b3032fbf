// Extracts source code from the markup of syntax highlighters.
import { findBoxes, getChildBoxes, getStyle, getTextContent } from "./boxes.js";

/** @typedef {import("./boxes.js").Box} Box */

const GUTTER_CLASS = /lines?[-_]?(no|num)|gutter|blob-num|\b(ln|lnt|gl|hljs-ln-numbers)\b/i;
const DIFF_MARKER = /^\s*[-+]?\s*$/;
const LANGUAGE_CLASS =
  /\b(?:language-|lang-|highlight(?:-source|-lang)?-|brush: ?|sourceCode (?!sourceCode)|^(?:code(?: file)?|hljs) (?=\w+$))([\w+#]+)/;

/**
 * Returns whether `box` is a block of code, which may be a table with a column of line numbers.
 * @param {Box} box
 */
export function isCodeBlock(box) {
  if (box.tag === "table") {
    const [firstRow] = findBoxes(
      box,
      ({ tag }) => tag === "tr",
      ({ tag }) => tag !== "tr",
    );
    const cells = firstRow ? getChildBoxes(firstRow) : [];
    return (
      cells.length > 1 &&
      isLineNumber(cells[0]) &&
      cells.slice(1, -1).every((cell) => isLineNumber(cell) || DIFF_MARKER.test(getTextContent(cell))) &&
      findBoxes(cells[cells.length - 1], isMonospaced).length > 0
    );
  }
  if (!box.isPreformatted || /^(html|body|textarea)$/.test(box.tag)) return false;
  if (box.tag === "pre") return true;
  if (!isMonospaced(box)) return false;
  if (box.layout === "block") return true;
  // A code span retains neither line breaks nor indentation.
  const text = getTextContent(box);
  return text.trim().includes("\n") || (/^[ \t]+\S/.test(text) && box.element.matches("td > :only-child"));
}

/** Returns the code in `root`, without line numbers and buttons. @param {Box} root */
export function readCode(root) {
  /** @type {string[]} */
  const chunks = [];
  const endLine = () => chunks.at(-1)?.endsWith("\n") || chunks.push("\n");
  /** @param {Box | string} box */
  function visitBox(box) {
    if (typeof box === "string") return void (box && chunks.push(box));
    if (box !== root && (box.tag === "button" || isLineNumber(box))) return;
    // Highlighters lay out a line as a block, or as a flex or table row of inline parts.
    const isLine = box.layout === "block" && box.tag !== "td";
    if (isLine) endLine();
    const chunkCount = chunks.length;
    // Without a marker, 10<sup>6</sup> would become 106.
    if (box.decoration === "sup") chunks.push("^");
    if (box.decoration === "sub") chunks.push("_");
    for (const child of box.children) {
      if (box.isPreformatted || typeof child !== "string" || child !== " " || box.layout !== "block")
        visitBox(child);
    }
    if (box.tag === "tr" && chunks.length === chunkCount) chunks.push("\n");
    if (isLine) endLine();
  }
  visitBox(root);
  return chunks.join("").trimEnd().replace(/^\n+/, "");
}

/** Returns the language that `box`, its `<code>` or a close ancestor declares. @param {Box} box */
export function getLanguage({ element }) {
  const { parentElement } = element;
  const candidates = [element.querySelector("code"), element, parentElement, parentElement?.parentElement];
  const languages = candidates.map((candidate) => {
    const declared = candidate?.getAttribute("data-language") ?? candidate?.getAttribute("data-lang");
    return (
      /^[\w+#-]+$/.exec(declared ?? "")?.[0] ??
      LANGUAGE_CLASS.exec(candidate?.getAttribute("class") ?? "")?.[1]
    );
  });
  return languages.find(Boolean) ?? "";
}

/** @param {Box} box */
function isMonospaced({ element, tag, isPreformatted }) {
  return (
    isPreformatted &&
    (tag === "pre" || tag === "code" || /mono|courier|consolas/i.test(getStyle(element).fontFamily))
  );
}

/** @param {Box} box */
function isLineNumber(box) {
  const text = getTextContent(box);
  if (!/^[\d\s.:|]*$/.test(text)) return false;
  if (GUTTER_CLASS.test(box.element.getAttribute("class") ?? "")) return true;
  const [firstChild] = getChildBoxes(box);
  if (box.tag === "td" && firstChild) return isLineNumber(firstChild);
  return (
    /\d/.test(text) &&
    getStyle(box.element).userSelect === "none" &&
    !isUnselectable(box.element.parentElement)
  );
}

/** @param {Element | null} element */
function isUnselectable(element) {
  return element !== null && getStyle(element).userSelect === "none";
}
