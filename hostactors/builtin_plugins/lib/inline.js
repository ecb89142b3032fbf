// Serializes runs of formatted text as inline Markdown or as plain text.

/**
 * @typedef {{kind: "strong" | "em" | "del" | "sup" | "sub" | "footnote" | "link", url?: string}} Mark
 * @typedef {object} Run
 * @property {string} text
 * @property {Mark[]} marks The outermost is first.
 * @property {"text" | "code" | "literal" | "margin"} kind A literal is not escaped. A margin has no text, and
 *   becomes a space between two words.
 */

/** @type {Record<string, string>} */
const DELIMITERS = { strong: "**", em: "*", del: "~~" };
const WORD_START = /^[\p{L}\p{N}]/u;
const WORD_END = /[\p{L}\p{N}]$/u;
const PUNCTUATION = /[\p{P}\p{S}]/u;

/**
 * @param {Run[]} runs
 * @param {boolean} isPlain Omit the markup, except where it changes a value: `10^6`, `~~20~~ 15`.
 */
export function serializeRuns(runs, isPlain) {
  return serializeLevel(resolveSpaces(runs), 0, isPlain, false);
}

/** Collapses spaces across run boundaries, and replaces or removes the margins. @param {Run[]} runs */
function resolveSpaces(runs) {
  /** @type {Run[]} */
  const resolved = [];
  /** @type {Run | undefined} */
  let margin;
  for (const run of runs) {
    const previous = resolved.at(-1)?.text.slice(-2) ?? "\n";
    const text = run.kind !== "literal" && /[ \n]$/.test(previous) ? run.text.replace(/^ +/, "") : run.text;
    if (run.kind === "margin") margin = run;
    if (!text) continue;
    if (margin && WORD_END.test(previous) && WORD_START.test(text))
      resolved.push({ ...margin, kind: "text", text: " " });
    margin = undefined;
    resolved.push(text === run.text ? run : { ...run, text });
  }
  return resolved;
}

/**
 * @param {Run[]} runs They share their first `depth` marks.
 * @param {number} depth
 * @param {boolean} isPlain
 * @param {boolean} isInEmphasis
 * @returns {string}
 */
function serializeLevel(runs, depth, isPlain, isInEmphasis) {
  /** @type {{mark: Mark | undefined, runs: Run[]}[]} Adjacent runs with the same formatting. */
  const groups = [];
  for (const run of runs) {
    const mark = run.marks.at(depth);
    const last = groups.at(-1);
    const isSameMark =
      last?.mark === mark || (mark && last?.mark?.kind === mark.kind && mark.kind in DELIMITERS);
    if (last && isSameMark && (mark || last.runs[0].kind === run.kind)) last.runs.push(run);
    else groups.push({ mark, runs: [run] });
  }

  const contents = groups.map(({ mark, runs }) => {
    if (mark) return serializeLevel(runs, depth + 1, isPlain, isInEmphasis || mark.kind in DELIMITERS);
    const text = runs.map((run) => run.text).join("");
    if (isPlain || runs[0].kind === "literal") return text;
    return runs[0].kind === "code" ? text.replace(/\S(.*\S)?/g, formatCodeSpan) : escapeText(text);
  });
  for (const [index, { mark }] of groups.entries()) {
    const content = contents[index];
    const text = content.trim();
    if (!mark || !text) continue;
    // Whitespace stays outside the delimiters: "** bold**" is not bold.
    const leading = content.slice(0, content.length - content.trimStart().length);
    const trailing = content.slice(leading.length + text.length);
    const before = ((contents[index - 1] ?? "") + leading).slice(-2);
    const after = (trailing + (contents[index + 1] ?? "")).slice(0, 2);
    if (mark.kind === "link" && !leading && before.endsWith("!")) {
      contents[index - 1] = `${contents[index - 1].slice(0, -1)}\\!`;
    }
    contents[index] = leading + applyMark(mark, text, { before, after, isPlain, isInEmphasis }) + trailing;
  }
  return contents.join("");
}

/**
 * @param {Mark} mark
 * @param {string} text
 * @param {{before: string, after: string, isPlain: boolean, isInEmphasis: boolean}} context
 */
function applyMark({ kind, url = "" }, text, { before, after, isPlain, isInEmphasis }) {
  if (kind === "link") return `[${text}](${escapeUrl(url)})`;
  if (kind === "footnote") {
    if (/^\[?\\?[[(]/.test(isPlain ? text : text.replace(/^\[(?!\\)/, ""))) return text;
    return (/\S$/.test(before) ? " " : "") + (isPlain ? `[${text}]` : `\\[${text}\\]`);
  }
  if (kind === "sup" || kind === "sub") {
    if (/^(\\?[*[]|[®™†‡°]|(st|nd|rd|th)$)/.test(text)) return text;
    const needsParentheses = !/^[-+−]?[\p{L}\p{N}]+$/u.test(text) || WORD_START.test(after);
    const isIntraword = !needsParentheses && WORD_END.test(before) && WORD_START.test(text);
    const operator = kind === "sup" ? "^" : isPlain || isIntraword ? "_" : "\\_";
    return operator + (needsParentheses ? `(${text})` : text);
  }
  const delimiter = DELIMITERS[kind];
  if (isPlain)
    return `${WORD_END.test(before) ? " " : ""}${delimiter}${text}${delimiter}${/^\S/.test(after) ? " " : ""}`;
  const characters = [
    [...before].at(-1),
    [...text.slice(0, 2)][0],
    [...text.slice(-2)].at(-1),
    [...after][0],
  ];
  const [outerStart = " ", innerStart = "", innerEnd = "", outerEnd = " "] = characters;
  const canDelimit =
    isFlanking(outerStart, innerStart, isInEmphasis) && isFlanking(outerEnd, innerEnd, isInEmphasis);
  return canDelimit ? delimiter + text + delimiter : `<${kind}>${text}</${kind}>`;
}

/**
 * Returns whether CommonMark is certain to recognize an emphasis delimiter between `outer` and `inner`.
 * @param {string} outer
 * @param {string} inner
 * @param {boolean} isInEmphasis A delimiter that can both open and close might then pair with the enclosing
 * one.
 */
function isFlanking(outer, inner, isInEmphasis) {
  if (/\s/.test(outer)) return true;
  if (outer === "*" || outer === "~") return false;
  if (!PUNCTUATION.test(inner)) return !isInEmphasis || PUNCTUATION.test(outer);
  return !isInEmphasis && PUNCTUATION.test(outer) && inner !== "*";
}

/** @param {string} code */
function formatCodeSpan(code) {
  const fence = createFence(code, 1);
  const padding = fence.length > 1 ? " " : "";
  return fence + padding + code + padding + fence;
}

/**
 * Returns a run of backticks that is longer than any in `code`.
 * @param {string} code
 * @param {number} lengthMin
 */
export function createFence(code, lengthMin) {
  let length = lengthMin;
  for (const [backticks] of code.matchAll(/`+/g)) length = Math.max(length, backticks.length + 1);
  return "`".repeat(length);
}

/** @param {string} url */
export function escapeUrl(url) {
  const escaped = url.replace(
    /[()\s<>]/g,
    (character) => `%${character.charCodeAt(0).toString(16).padStart(2, "0")}`,
  );
  return escaped.replace(/\\|&(?=#?\w+;)/g, "\\$&");
}

/** Escapes only the characters that could be parsed as inline markup. @param {string} text */
export function escapeText(text) {
  return text.replace(
    /[\\*`[\]]|<(?![ \d=])|&(?=#?\w+;)|(?<! )~|~(?=~|$)|(?<![\p{L}\d])_|_(?![\p{L}\d])/gu,
    "\\$&",
  );
}

/** Escapes the start of a `line` that would otherwise open a block. @param {string} line */
export function escapeLineStart(line) {
  return line.replace(/^(?=#+( |$)|>|[-+]( |$)|[-=:| ]+$)/, "\\").replace(/^(\d+)(?=[.)]( |$))/, "$1\\");
}
