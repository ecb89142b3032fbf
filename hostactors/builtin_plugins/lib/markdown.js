// Renders a box tree as GitHub Flavored Markdown, or as plain text.
//
// A `Writer` collects runs of inline text until a block boundary ends the paragraph. A container that indents
// or joins its content, such as a list item or a table cell, renders that content with a writer of its own.
import { findBoxes, getTextContent } from "./boxes.js";
import { getLanguage, isCodeBlock, readCode } from "./code.js";
import { createFence, escapeLineStart, escapeText, escapeUrl, serializeRuns } from "./inline.js";
import { collapseWhitespace } from "./page.js";
import { getCaption, isDataTable, readTable } from "./tables.js";
import { getImageUrl, getLinkUrl, listPlayerUrls } from "./urls.js";

/** @typedef {import("./boxes.js").Box} Box */
/** @typedef {import("./inline.js").Mark} Mark */
/** @typedef {import("./inline.js").Run} Run */
/**
 * @typedef {"document" | "line" | "plain"} Mode In a `line`, such as a heading or a cell, no block can start.
 */

/** @type {Map<string, Mark["kind"]>} */
const EMPHASIS = new Map([
  ["strong", "strong"],
  ["b", "strong"],
  ["dt", "strong"],
  ["em", "em"],
  ["i", "em"],
]);
const ICON_PIXELS_MAX = 24;
const LINK_SCHEMES = /^(https?|blob|mailto|tel):$/;
/** Only these items can start a list directly after a line of text. */
const INTERRUPTING_ITEM = /^(-|1\.) \S/;
/** Ends a list, so that the next item's number is not replaced by a consecutive one. */
const LIST_SEPARATOR = "<!-- -->";

/** @param {Box} root */
export function renderMarkdown(root) {
  const writer = new Writer("document");
  writer.writeBox(root);
  return writer.finish().join("\n\n");
}

/**
 * Returns the content of `root` as plain text. Only preformatted text and nested tables keep line breaks.
 * @param {Box} root
 */
export function renderText(root) {
  const writer = new Writer("plain");
  writer.writeBox(root);
  return writer.finish().join(" ");
}

class Writer {
  #mode;
  #marks;
  #isInCode = false;
  /** @type {string[]} */
  #blocks = [];
  /** @type {Run[]} */
  #runs = [];
  /** @type {Set<Mark>} A link around several blocks is written for the first only. */
  #writtenLinks;

  /** @param {Mode} mode @param {Mark[]} marks */
  constructor(mode, marks = [], writtenLinks = new Set()) {
    this.#mode = mode;
    this.#marks = marks;
    this.#writtenLinks = writtenLinks;
  }

  finish() {
    this.#endParagraph();
    return this.#blocks;
  }

  /** @param {Box} box */
  writeBox(box) {
    if (box.isHidden || isPermalink(box)) return;
    const { layout, hasMargin } = box;
    const writeBoundary = () => {
      if (layout === "block") this.#endParagraph();
      else if (layout === "spaced") this.#writeRun(" ");
      else if (hasMargin && !box.decoration) this.#writeRun("", "margin");
    };
    writeBoundary();
    const outerMarks = this.#marks;
    this.#marks = [...outerMarks, ...this.#getMarks(box)];
    const block = this.#renderBlock(box);
    if (block === undefined) this.#writeInline(box);
    else this.#writeBlock(block);
    this.#marks = outerMarks;
    writeBoundary();
  }

  /** @param {Box} box */
  #getMarks(box) {
    const { tag, element, decoration } = box;
    const isPlain = this.#mode === "plain";
    const isFootnote = decoration === "sup" && isFootnoteReference(element);
    const url = tag === "a" && !isPlain ? getLinkUrl(element, LINK_SCHEMES) : undefined;
    const kinds = [isFootnote ? "footnote" : decoration, !isPlain && EMPHASIS.get(tag), url && "link"];
    const isNew = (/** @type {unknown} */ kind) =>
      kind && (kind === "sup" || kind === "sub" || !this.#marks.some((mark) => mark.kind === kind));
    return kinds.filter(isNew).map((kind) => /** @type {Mark} */ ({ kind, url }));
  }

  /** @param {string} text @param {Run["kind"]} kind */
  #writeRun(text, kind = this.#isInCode ? "code" : "text") {
    this.#runs.push({ text, kind, marks: this.#marks });
  }

  /** @param {string} block */
  #writeBlock(block) {
    this.#endParagraph();
    if (block) this.#blocks.push(block);
  }

  #endParagraph() {
    if (!this.#runs.length) return;
    const runs = this.#runs.map((run) => {
      const isWritten = (/** @type {Mark} */ mark) => this.#writtenLinks.has(mark);
      return run.marks.some(isWritten)
        ? { ...run, marks: run.marks.filter((mark) => !isWritten(mark)) }
        : run;
    });
    this.#runs = [];
    for (const { text, marks } of runs) {
      for (const mark of marks) if (mark.kind === "link" && text.trim()) this.#writtenLinks.add(mark);
    }
    const text = serializeRuns(runs, this.#mode === "plain");
    if (!text.trim()) return;
    if (this.#mode === "plain") return void this.#blocks.push(text.trim());
    const lines = text
      .split("\n")
      .map((line) => line.trimEnd().replace(/^ +/, ""))
      .filter(Boolean);
    this.#blocks.push(this.#mode === "line" ? lines.join("<br>") : lines.map(escapeLineStart).join("  \n"));
  }

  /** @param {string} text @param {boolean} isPreformatted */
  #writeText(text, isPreformatted) {
    if (this.#mode === "plain") return this.#writeRun(text, isPreformatted ? "literal" : "text");
    if (!text.includes("\n")) return this.#writeRun(text);
    for (const [index, line] of text.split("\n").entries()) {
      // A blank line starts a paragraph.
      if (index && this.#runs.findLast((run) => run.text !== " ")?.text === "\n") this.#endParagraph();
      else if (index) this.#writeRun("\n", "text");
      // Markdown discards leading spaces, but not no-break spaces.
      if (line)
        this.#writeRun(index ? line.replace(/^[ \t]+/, (indent) => "\u00a0".repeat(indent.length)) : line);
    }
  }

  /** @param {Box} box */
  #writeInline(box) {
    const { tag, element, formula, unread } = box;
    const isPlain = this.#mode === "plain";
    if (unread) {
      const label = `Not read: ${unread.kind}`;
      if (unread.url && !isPlain) this.#writeRun(`[${label}](${escapeUrl(unread.url)})`, "literal");
      else this.#writeRun(`[${label}]`);
    } else if (formula) {
      // A space after "<" prevents a parser without a math extension from reading an HTML tag.
      this.#writeRun(`$${formula.replace(/<(?=[a-z/!?])/gi, "< ")}$`, "literal");
    } else if (tag === "img") {
      this.#writeImage(/** @type {HTMLImageElement} */ (element));
    } else if (tag === "video" || tag === "audio") {
      const [url] = listPlayerUrls(element);
      if (url && !isPlain) this.#writeRun(`[${tag}](${escapeUrl(url)})`, "literal");
      else this.#writeRun(`[${tag}]`);
    } else if (tag === "br" && isPlain) {
      this.#writeRun(" ");
    } else if (tag === "input" && element.matches("[type=checkbox], [type=radio]")) {
      this.#writeRun(getTextContent(box), "literal");
    } else if (tag === "rt") {
      this.#writeRun(`(${renderText({ ...box, tag: "span" })})`);
    } else {
      this.#writeChildren(box);
    }
  }

  /** @param {Box} box */
  #writeChildren({ tag, children, isPreformatted }) {
    const wasInCode = this.#isInCode;
    this.#isInCode ||= /^(code|kbd|samp|tt)$/.test(tag);
    for (const child of children) {
      if (typeof child === "string") this.#writeText(child, isPreformatted);
      else this.writeBox(child);
    }
    this.#isInCode = wasInCode;
  }

  /** @param {HTMLImageElement} image */
  #writeImage(image) {
    const description = collapseWhitespace(image.getAttribute("alt") ?? image.title);
    const url = this.#mode === "plain" ? undefined : getImageUrl(image);
    // The size of a placeholder says nothing about the image that replaces it.
    const isSized = image.hasAttribute("width") || (image.naturalWidth > 0 && image.currentSrc === url);
    if (url && !(isSized && Math.max(image.width, image.height) <= ICON_PIXELS_MAX)) {
      return this.#writeRun(`![${escapeText(description)}](${escapeUrl(url)})`, "literal");
    }
    this.#writeRun("", "margin");
    this.#writeRun(description);
    this.#writeRun("", "margin");
  }

  /** @param {Box} box @param {Mode} mode */
  #renderChildren(box, mode) {
    const writer = new Writer(mode, this.#marks, this.#writtenLinks);
    writer.#writeChildren(box);
    return writer.finish();
  }

  /** Returns the text of a box that has a block syntax, otherwise undefined. @param {Box} box */
  #renderBlock(box) {
    const { tag, element, layout } = box;
    if (isCodeBlock(box)) return this.#renderCode(box);
    if (layout !== "block") return undefined;
    if (isDataTable(box)) return this.#renderTable(box);
    if (this.#mode !== "document") {
      return box.ordinal && `${box.ordinal}. ${this.#renderChildren(box, this.#mode).join(" ")}`;
    }
    const isAriaHeading = element.getAttribute("role") === "heading";
    const level = Number(/^h([1-6])$/.exec(tag)?.[1] ?? (isAriaHeading && (element.ariaLevel ?? 2)));
    if (level >= 1) {
      const title = this.#renderChildren(box, "line").join(" ").replaceAll("<br>", " ");
      return title && `${"#".repeat(Math.min(level, 6))} ${title.replace(/(^| )(#+)$/, "$1\\$2")}`;
    }
    if (tag === "hr") return "---";
    if (tag === "ul" || tag === "ol" || tag === "menu") return this.#renderList(box);
    if (tag !== "blockquote") return undefined;
    const quotation = this.#renderChildren(box, "document").join("\n\n");
    return (
      quotation &&
      quotation
        .split("\n")
        .map((line) => (line ? `> ${line}` : ">"))
        .join("\n")
    );
  }

  /** @param {Box} box */
  #renderCode(box) {
    const code = readCode(box);
    if (!code || this.#mode === "plain") return code;
    const language = getLanguage(box);
    if (this.#mode === "line") {
      const attribute = language && ` class="language-${language}"`;
      return `<pre><code${attribute}>${escapeText(code).replaceAll("\n", "<br>")}</code></pre>`;
    }
    const fence = createFence(code, 3);
    return `${fence}${language}\n${code}\n${fence}`;
  }

  /** @param {Box} list */
  #renderList(list) {
    /** @type {string[]} */
    const lines = [];
    /** @type {string | undefined} The marker that continues the open list. */
    let expectedMarker;
    let indent = "";
    for (const item of groupListItems(list)) {
      const writer = new Writer("document", this.#marks, this.#writtenLinks);
      writer.writeBox(item);
      const blocks = writer.finish();
      if (!blocks.length && !item.ordinal) continue;
      const text = blocks
        .map((block, index) => (!index ? "" : INTERRUPTING_ITEM.test(block) ? "\n" : "\n\n") + block)
        .join("");
      if (item.tag !== "li") {
        // A list that is a direct child of a list is displayed under the previous item.
        const isSublist = indent && INTERRUPTING_ITEM.test(text);
        lines.push(isSublist ? indentLines(`\n${text}`, indent).slice(1) : `\n${text}\n`);
        if (!isSublist) [expectedMarker, indent] = [undefined, ""];
        continue;
      }
      const isNumbered = /^\d{1,9}$/.test(item.ordinal ?? "");
      const marker = isNumbered ? `${Number(item.ordinal)}.` : "-";
      if (expectedMarker && marker !== expectedMarker) lines.push(`\n${LIST_SEPARATOR}\n`);
      expectedMarker = isNumbered ? `${Number(item.ordinal) + 1}.` : "-";
      indent = " ".repeat(marker.length + 1);
      const label = item.ordinal && !isNumbered ? `${item.ordinal}. ` : "";
      lines.push(`${marker} ${label}${indentLines(text, indent)}`.trimEnd());
    }
    const markdown = lines.join("\n").trim();
    const followsNumberedList = /^\d+\. /m.test(this.#blocks.at(-1) ?? "");
    return followsNumberedList && /^\d+\. /.test(markdown) ? `${LIST_SEPARATOR}\n\n${markdown}` : markdown;
  }

  /** @param {Box} table */
  #renderTable(table) {
    const isPlain = this.#mode === "plain";
    /** @param {Box} cell */
    const renderCell = (cell) => {
      const writer = new Writer(isPlain ? "plain" : "line");
      writer.writeBox(cell);
      return writer.finish().join(isPlain ? " " : "<br>");
    };
    const { columns, rows } = readTable(table, renderCell);
    const captionBox = getCaption(table);
    const caption = captionBox ? renderCell(captionBox) : "";
    if (this.#mode !== "document") {
      const lines = [columns, ...rows]
        .filter((cells) => cells.some(Boolean))
        .map((cells) => cells.join(" | "));
      return [caption, ...lines].filter(Boolean).join(isPlain ? "\n" : "<br>");
    }
    const lines = [columns, columns.map(() => "---"), ...rows].map((cells) => {
      return `| ${cells.map((cell) => cell.replaceAll("|", "\\|")).join(" | ")} |`;
    });
    return [escapeLineStart(caption), columns.length && lines.join("\n")].filter(Boolean).join("\n\n");
  }
}

/** @param {string} text @param {string} indent Added to each non-empty line after the first. */
function indentLines(text, indent) {
  return text.replace(/\n(?=[^\n])/g, `\n${indent}`);
}

/**
 * Returns the items of `list`, including wrapped ones, and an anonymous box for any content between them.
 * @param {Box} list
 * @returns {Box[]}
 */
function groupListItems(list) {
  /** @type {Box[]} */
  const items = [];
  /** @type {Box | undefined} */
  let anonymous;
  const isWrapper = (/** @type {Box} */ box) => !/^(li|ul|ol|menu)$/.test(box.tag);
  for (const child of list.children) {
    if (typeof child !== "string" && findBoxes(child, ({ tag }) => tag === "li", isWrapper).length) {
      for (const item of child.tag === "li" ? [child] : groupListItems(child)) items.push(item);
      anonymous = undefined;
    } else {
      if (!anonymous) items.push((anonymous = { ...list, tag: "div", children: [] }));
      anonymous.children.push(child);
    }
  }
  return items;
}

/** @param {Element} superscript */
function isFootnoteReference(superscript) {
  const link = superscript.closest("a[href]");
  if (!link) return superscript.querySelector("a[href]") !== null;
  return link.matches("[href*='#']") || link.textContent.trim() === superscript.textContent.trim();
}

/** Returns whether `box` is the symbol beside a heading that links to it. @param {Box} box */
function isPermalink(box) {
  return (
    box.tag === "a" &&
    box.element.matches('[href*="#"]:not(th *)') &&
    /^\s*[#¶§🔗\u200b]\s*$/u.test(getTextContent(box))
  );
}
