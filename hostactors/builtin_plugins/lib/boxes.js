// Builds a tree of what a document displays, which the other modules read in place of the DOM.
//
// The tree follows open shadow roots, slots and same-origin frames. It includes generated content and the
// values of form controls, and omits hidden content. Nodes may come from another realm, so `instanceof` is
// never used. A document from `DOMParser` has no computed style; its tag names and inline styles are used.
import { Counters, evaluateContent, formatCounter } from "./generated-content.js";
import { labelIcons } from "./icons.js";
import { FORMULA_SELECTOR, indexMathJaxItems, readFormula } from "./math.js";
import { collapseWhitespace } from "./page.js";
import { resolveUrl } from "./urls.js";

/**
 * @typedef {object} Box
 * @property {Element} element
 * @property {string} tag
 * @property {string} display
 * @property {"block" | "inline" | "spaced"} layout A `spaced` box is inline, with space on both sides.
 * @property {(Box | string)[]} children A newline in a string is a displayed line break.
 * @property {boolean} isPreformatted Spaces are significant.
 * @property {"del" | "sup" | "sub"} [decoration]
 * @property {boolean} [hasMargin] A margin or padding separates this inline box from adjacent text.
 * @property {boolean} [isHidden] Only on a table row, which counts towards row spans even when hidden.
 * @property {string} [ordinal] The number or letter that a list item displays.
 * @property {string} [formula] TeX.
 * @property {Unread} [unread]
 */
/** @typedef {{kind: string, url?: string}} Unread Displayed content that a page script cannot read. */

const ELEMENT_NODE = 1;
const TEXT_NODE = 3;
const CDATA_SECTION_NODE = 4;
const BLOCK_TAGS = new Set(
  `address article aside blockquote body caption center dd details div dl dt fieldset figcaption figure footer form
  h1 h2 h3 h4 h5 h6 header hgroup hr legend li main menu nav ol p pre section summary table tbody td tfoot th thead
  tr ul`.split(/\s+/),
);
const HIDDEN_TAGS = new Set(
  "script style noscript template head rp datalist defs symbol title desc".split(" "),
);
const EMBEDDING_TAGS = new Set(["iframe", "frame", "object", "embed", "canvas"]);
/** @type {Map<string, Box["decoration"]>} By tag name or `vertical-align` value. */
const DECORATIONS = new Map([
  ["del", "del"],
  ["s", "del"],
  ["strike", "del"],
  ["sup", "sup"],
  ["super", "sup"],
  ["sub", "sub"],
]);
/** A smaller frame or canvas is a tracker or an icon. */
const EMBED_PIXELS_MIN = 32;
/** A smaller vertical offset only corrects an alignment. */
const BASELINE_SHIFT_EM_MIN = 0.25;
/** A smaller gap does not separate two words. */
const GAP_PIXELS_MIN = 3;

/** @param {Element} root */
export function buildBoxTree(root) {
  // Few pages display counters, and tracking them costs three style lookups for each element.
  const builder = new BoxBuilder();
  const tree = builder.buildBox(root, 0);
  return (builder.needsCounters ? new BoxBuilder(new Counters()).buildBox(root, 0) : tree) ?? createBox(root);
}

/** @param {Element} element */
export function getStyle(element) {
  const view = element.ownerDocument.defaultView;
  return view ? getComputedStyle(element) : /** @type {HTMLElement} */ (element).style;
}

/** @param {Box} box */
export function getChildBoxes(box) {
  return box.children.filter((child) => typeof child !== "string");
}

/**
 * Returns the boxes that satisfy `predicate` in document order, including `root`.
 * @param {Box} root
 * @param {(box: Box) => unknown} predicate
 * @param {(box: Box) => boolean} shouldDescend
 * @param {Box[]} matches
 */
export function findBoxes(root, predicate, shouldDescend = () => true, matches = []) {
  if (predicate(root)) matches.push(root);
  for (const child of shouldDescend(root) ? root.children : []) {
    if (typeof child !== "string") findBoxes(child, predicate, shouldDescend, matches);
  }
  return matches;
}

/** @param {Box | string} box @returns {string} */
export function getTextContent(box) {
  return typeof box === "string" ? box : (box.formula ?? box.children.map(getTextContent).join(""));
}

/**
 * Returns a copy of `box` without the descendants that satisfy `predicate`. Table rows and cells always
 * remain.
 * @param {Box} box
 * @param {(box: Box) => boolean} predicate
 * @returns {Box}
 */
export function pruneBoxes(box, predicate) {
  const children = box.children
    .filter((child) => typeof child === "string" || /^t[rdh]$/.test(child.tag) || !predicate(child))
    .map((child) => (typeof child === "string" ? child : pruneBoxes(child, predicate)));
  return { ...box, children };
}

/** @param {Element} element @returns {Box} */
function createBox(element, display = "", isPreformatted = false) {
  return { element, tag: element.localName, display, layout: "inline", children: [], isPreformatted };
}

class BoxBuilder {
  needsCounters = false;
  #counters;
  /** @type {Map<Document, Map<Element, unknown>>} */
  #mathJaxItems = new Map();

  /** @param {Counters} [counters] */
  constructor(counters) {
    this.#counters = counters;
  }

  /**
   * @param {Element} element
   * @param {number} depth
   * @returns {Box | undefined}
   */
  buildBox(element, depth, isInFlexRow = false) {
    const tag = element.localName;
    const style = HIDDEN_TAGS.has(tag) ? undefined : getStyle(element);
    if (!style) return undefined;
    const { visibility } = style;
    // Sites hide the whole document until a script has run, as a defense against clickjacking or flicker.
    const display = style.display === "none" && /^(html|body)$/.test(tag) ? "block" : style.display;
    if (display === "none" || visibility === "collapse")
      return tag === "tr" ? buildHiddenRow(element) : undefined;
    if (isScreenReaderOnly(style)) return undefined;

    const whiteSpace = style.whiteSpaceCollapse || (element.closest("pre") ? "preserve" : "collapse");
    const box = createBox(element, display, whiteSpace === "preserve" || whiteSpace === "break-spaces");
    box.layout = getLayout(tag, display, isInFlexRow);
    this.#counters?.update(style, depth, element);
    const isVisible = visibility !== "hidden" || isBodyInvisible(element.ownerDocument);
    if (isVisible && this.#readReplacedElement(box, depth)) return applyInlineStyle(box, style);

    /** @param {string} text */
    const appendText = (text) => {
      const isIgnorable = !text.trim() && /flex|grid|table(?!-c)/.test(display);
      if (isVisible && text && !isIgnorable) box.children.push(normalizeText(text, whiteSpace));
    };
    const isFlexRow = display.endsWith("flex") && style.flexDirection.startsWith("row");
    appendText(this.#readPseudoElement(box, "::before", depth));
    for (const node of getRenderedChildren(element)) {
      if (node.nodeType === TEXT_NODE || node.nodeType === CDATA_SECTION_NODE) {
        const text = node.nodeValue ?? "";
        if (!text.trim() || style.fontSize !== "0px") appendText(text);
      } else if (node.nodeType === ELEMENT_NODE) {
        const child = this.buildBox(/** @type {Element} */ (node), depth + 1, isFlexRow);
        if (child) box.children.push(child);
      }
    }
    appendText(this.#readPseudoElement(box, "::after", depth));

    if (tag === "ol" || tag === "ul") numberListItems(box);
    if (isVisible && isTableCell(box)) labelIcons(box);
    // A descendant of an invisible element may be visible, and an invisible cell still occupies its slot.
    return isVisible || box.children.length || /^t[dh]$/.test(tag) ? applyInlineStyle(box, style) : undefined;
  }

  /** @param {Box} box @param {string} name @param {number} depth */
  #readPseudoElement({ element, isPreformatted }, name, depth) {
    if (!element.ownerDocument.defaultView) return "";
    const style = getComputedStyle(element, name);
    const { content } = style;
    if (content === "none" || style.display === "none" || style.visibility === "hidden") return "";
    this.#counters?.update(style, depth + 1);
    const hasCounter = /\bcounters?\(/.test(content);
    // In preformatted text, a generated number is a line number.
    if (isPreformatted && (hasCounter || /^"\d+"$/.test(content))) return "";
    this.needsCounters ||= hasCounter;
    const text = evaluateContent(content, this.#counters);
    if (!text || style.opacity === "0" || isScreenReaderOnly(style)) return "";
    if (!hasCounter && style.display === "inline") return text;
    return name === "::before" ? `${text} ` : ` ${text}`;
  }

  /**
   * Fills in `box` if its element displays something other than its child nodes, and returns whether it does.
   * @param {Box} box
   * @param {number} depth
   */
  #readReplacedElement(box, depth) {
    const { tag } = box;
    const element = /** @type {any} */ (box.element);
    if (tag === "br") {
      box.children = ["\n"];
    } else if (/^(input|select|textarea|progress|meter)$/.test(tag)) {
      box.children = [readControl(element)];
      box.layout = tag === "textarea" ? "block" : "spaced";
    } else if (EMBEDDING_TAGS.has(tag)) {
      this.#readEmbeddedContent(box, depth);
    } else if (element.matches(FORMULA_SELECTOR)) {
      box.formula = collapseWhitespace(readFormula(element, (container) => this.#findMathJaxItem(container)));
      if (!box.formula && element.firstElementChild) box.unread = { kind: "formula" };
      box.layout = /^(block|flex)/.test(box.display) ? "block" : "inline";
    } else if (tag === "svg" && !element.querySelector("text, foreignObject")) {
      const label = element.ariaLabel ?? element.querySelector(":scope > title")?.textContent;
      box.children = label && element.ariaHidden !== "true" ? [collapseWhitespace(label)] : [];
      box.layout = label ? "spaced" : "inline";
    } else if (hasClosedShadowRoot(element)) {
      box.unread = { kind: "closed shadow root" };
    } else {
      return tag === "img" || tag === "video" || tag === "audio";
    }
    return true;
  }

  /** @param {Box} box @param {number} depth */
  #readEmbeddedContent(box, depth) {
    const { contentDocument, src, data, srcdoc, ownerDocument } = /** @type {any} */ (box.element);
    const url = resolveUrl(src || data, ownerDocument);
    const isLoading =
      (url || srcdoc) &&
      (contentDocument?.readyState === "loading" || contentDocument?.URL === "about:blank");
    box.layout = "block";
    const { width, height } = box.element.getBoundingClientRect();
    if (ownerDocument.defaultView && Math.min(width, height) <= 1) return;
    if (contentDocument?.body && !isLoading && contentDocument.contentType !== "application/pdf") {
      const body = this.buildBox(contentDocument.body, depth + 1);
      box.children = body ? [body] : [];
    } else if (Math.max(width, height) >= EMBED_PIXELS_MIN) {
      const kind = box.tag === "canvas" ? "canvas" : box.tag.endsWith("frame") ? "frame" : "embedded object";
      box.unread = { kind: isLoading ? "loading frame" : kind, url };
    }
  }

  /** @param {Element} container */
  #findMathJaxItem(container) {
    const { ownerDocument } = container;
    if (!this.#mathJaxItems.has(ownerDocument))
      this.#mathJaxItems.set(ownerDocument, indexMathJaxItems(ownerDocument));
    return this.#mathJaxItems.get(ownerDocument)?.get(container);
  }
}

/** Detects a whole document that is hidden until a script has run. @param {Document} ownerDocument */
function isBodyInvisible({ body }) {
  return body !== null && getStyle(body).visibility === "hidden";
}

/** @param {Element} element */
function getRenderedChildren(element) {
  const nodes = element.localName === "slot" ? /** @type {HTMLSlotElement} */ (element).assignedNodes() : [];
  if (nodes.length) return nodes;
  for (let node = (element.shadowRoot ?? element).firstChild; node; node = node.nextSibling) nodes.push(node);
  return nodes;
}

/** @param {string} tag @param {string} display @param {boolean} isInFlexRow @returns {Box["layout"]} */
function getLayout(tag, display, isInFlexRow) {
  if (BLOCK_TAGS.has(tag)) return display === "inline" ? "inline" : "block";
  if (isInFlexRow || tag === "text") return "spaced";
  return /^(block|flex|grid|flow-root|list-item|table|-webkit-box)/.test(display) ? "block" : "inline";
}

/** @param {Box} box @param {CSSStyleDeclaration} style */
function applyInlineStyle(box, style) {
  if (!box.children.length) return box;
  if (style.textDecorationLine.includes("line-through")) {
    // Each cell is rendered apart from its row, so it needs the decoration itself.
    for (const struckBox of [box, ...findBoxes(box, isTableCell)]) struckBox.decoration = "del";
  }
  if (box.layout === "block") return box;
  box.decoration ??=
    DECORATIONS.get(box.tag) ?? DECORATIONS.get(style.verticalAlign) ?? detectBaselineShift(box, style);
  box.hasMargin =
    [style.marginInline, style.paddingInline].some((lengths) => /(^| )[1-9]/.test(lengths)) ||
    (box.display.startsWith("inline-") && isWiderThanContent(box.element));
  if (style.unicodeBidi.endsWith("override") && style.direction === "rtl") {
    // The override displays left-to-right text backwards, which sites use to obfuscate e-mail addresses.
    const text = getTextContent(box);
    if (/^[ -~]+$/.test(text)) box.children = [[...text].toReversed().join("")];
  }
  return box;
}

/** @param {Box} box */
function isTableCell({ tag, display, element }) {
  return tag === "td" || tag === "th" || display === "table-cell" || /cell$/.test(element.role ?? "");
}

/**
 * Detects a superscript or subscript that is made of a smaller font and a vertical offset.
 * @param {Box} box
 * @param {CSSStyleDeclaration} style
 */
function detectBaselineShift({ element, display }, style) {
  if (display !== "inline" || !element.parentElement) return undefined;
  const { verticalAlign, position } = style;
  const offset = position === "relative" ? -parseFloat(style.top) : 0;
  const shiftPixels = verticalAlign.endsWith("top") ? Infinity : parseFloat(verticalAlign) || offset;
  if (!shiftPixels) return undefined;
  const fontPixels = parseFloat(style.fontSize);
  const isSmaller = fontPixels < parseFloat(getStyle(element.parentElement).fontSize);
  if (!isSmaller || Math.abs(shiftPixels) < fontPixels * BASELINE_SHIFT_EM_MIN) return undefined;
  return shiftPixels > 0 ? "sup" : "sub";
}

/** @param {Element} element */
function isWiderThanContent(element) {
  const range = element.ownerDocument.createRange();
  range.selectNodeContents(element);
  return element.getBoundingClientRect().width - range.getBoundingClientRect().width >= GAP_PIXELS_MIN;
}

/** @param {string} text @param {string} whiteSpace The computed `white-space-collapse`. */
function normalizeText(text, whiteSpace) {
  const displayed = text.replaceAll("\u00ad", "");
  if (whiteSpace === "collapse") return displayed.replace(/\s+/g, " ");
  return whiteSpace === "preserve-breaks"
    ? displayed.replace(/[^\S\n]+/g, " ")
    : displayed.replaceAll("\u00a0", " ");
}

/** @param {CSSStyleDeclaration} style */
function isScreenReaderOnly(style) {
  if (style.position !== "absolute") return false;
  const isClipped = /^rect\(([01]px,? ?){4}\)$/.test(style.clip) || parseFloat(style.left) <= -9999;
  return isClipped || (style.width === "1px" && style.height === "1px");
}

/** Detects a custom element that has no accessible content but occupies space. @param {Element} element */
function hasClosedShadowRoot(element) {
  if (!element.localName.includes("-") || element.shadowRoot || element.firstChild) return false;
  const { width, height } = element.getBoundingClientRect();
  return element.matches(":defined") && width > EMBED_PIXELS_MIN && height > 0;
}

/** Returns the value that a form control displays, but never a password. @param {any} control */
function readControl(control) {
  const { type, localName } = control;
  const isMasked = getStyle(control)
    .getPropertyValue("-webkit-text-security")
    .match(/disc|circle|square/);
  if (type === "password" || isMasked || /password/.test(control.autocomplete ?? "")) return "";
  if (type === "checkbox" || type === "radio") return control.checked ? "[x]" : "[ ]";
  if (type === "file") return [...control.files].map(({ name }) => name).join(", ");
  if (type === "image") return control.alt;
  if (localName === "select") return [...control.selectedOptions].map(({ label }) => label).join(", ");
  if (localName === "progress" && control.position < 0) return "";
  return localName === "progress" || localName === "meter"
    ? `${control.value}/${control.max}`
    : control.value;
}

/** @param {Element} row @returns {Box} */
function buildHiddenRow(row) {
  return { ...createBox(row), isHidden: true, children: [...row.children].map((cell) => createBox(cell)) };
}

/** @param {Box} list */
function numberListItems(list) {
  const isOwnItem = (/** @type {Box} */ box) => box.tag === "li" && /^$|list-item/.test(box.display);
  const items = findBoxes(list, isOwnItem, (box) => box === list || !/^(li|ol|ul)$/.test(box.tag));
  const step = list.element.hasAttribute("reversed") ? -1 : 1;
  const start = parseInt(list.element.getAttribute("start") ?? "");
  let number = Number.isNaN(start) ? (step < 0 ? items.length : 1) : start;
  for (const item of items) {
    const value = parseInt(item.element.getAttribute("value") ?? "");
    if (!Number.isNaN(value)) number = value;
    const style = getStyle(item.element).listStyleType || (list.tag === "ol" ? "decimal" : "disc");
    if (!/^(none|disc|circle|square|disclosure|")/.test(style)) item.ordinal = formatCounter(number, style);
    number += step;
  }
}
