// Converts a formula to TeX, from MathML, KaTeX, MediaWiki or MathJax.

/**
 * @typedef {{kind: string, text: string, children: MathNode[], getAttribute: (name: string) => any}} MathNode
 */

export const FORMULA_SELECTOR =
  "math, mjx-container, .katex, .mwe-math-element, .MathJax, .MathJax_CHTML, .MathJax_SVG";
/** @type {Record<string, string>} */
const ACCENTS = {
  "^": "hat",
  ˆ: "hat",
  "¯": "overline",
  "‾": "overline",
  "→": "vec",
  "~": "tilde",
  "˙": "dot",
};
/** @type {Record<string, string>} */
const FONTS = { bold: "mathbf", "double-struck": "mathbb", script: "mathcal", fraktur: "mathfrak" };

/**
 * Returns the TeX of the formula in `element`, or undefined if the page has only its rendered glyphs.
 * @param {Element} element Matches `FORMULA_SELECTOR`.
 * @param {(container: Element) => any} findMathJaxItem
 */
export function readFormula(element, findMathJaxItem) {
  const math = element.localName === "math" ? element : element.querySelector("math");
  const item = element.localName === "mjx-container" ? findMathJaxItem(element) : undefined;
  const source =
    math?.querySelector('annotation[encoding="application/x-tex"]')?.textContent ||
    math?.getAttribute("alttext") ||
    element.querySelector("mjx-math, [data-mml-node=math]")?.getAttribute("data-latex") ||
    (item?.inputJax?.name === "TeX" && item.math);
  if (source)
    return String(source)
      .trim()
      .replace(/^\{\\(?:display|text)style (.*)\}$/s, "$1");
  if (math) return convertNode(adaptElement(math));
  if (item?.root) return convertNode(adaptMathJaxNode(item.root));
  // MathJax 2 stores the source in a script.
  return element.ownerDocument.getElementById(/^(.+)-Frame$/.exec(element.id)?.[1] ?? "")?.textContent;
}

/**
 * Returns the formulas that MathJax 3 or 4 has typeset in `ownerDocument`, by their container element.
 * @param {Document} ownerDocument
 * @returns {Map<Element, any>}
 */
export function indexMathJaxItems(ownerDocument) {
  const items = /** @type {any} */ (ownerDocument.defaultView)?.MathJax?.startup?.document?.math ?? [];
  return new Map([...items].map((item) => [item.typesetRoot, item]));
}

/** @param {Element} element @returns {MathNode} */
function adaptElement(element) {
  const children = [...element.children].map(adaptElement);
  const text = children.length ? "" : element.textContent;
  return { kind: element.localName, text, children, getAttribute: (name) => element.getAttribute(name) };
}

/** @param {any} node @returns {MathNode} */
function adaptMathJaxNode(node) {
  const children = node.isToken ? [] : node.childNodes.filter(Boolean).map(adaptMathJaxNode);
  const text = node.isToken ? node.getText() : "";
  return { kind: node.kind, text, children, getAttribute: (name) => node.attributes?.getExplicit(name) };
}

/** @param {string} tex */
function groupTex(tex) {
  return [...tex].length === 1 ? tex : `{${tex}}`;
}

/** @param {string} text */
function escapeTex(text) {
  return text
    .replace(/[\u2061-\u2064]/g, "")
    .replace(/[{}%#&$_]/g, "\\$&")
    .replace(/\\(?![{}%#&$_])/g, "\\backslash ");
}

/** @param {MathNode} node @returns {string} */
function convertNode({ kind, text, children, getAttribute }) {
  const operands = children.map(convertNode);
  const [first = "", second = "", third = ""] = operands;
  const base = /^[\d.]+$/.test(first) || !children[0]?.children.length ? first || "{}" : groupTex(first);
  switch (kind) {
    case "mi": {
      const name = escapeTex(text.trim());
      const font = FONTS[getAttribute("mathvariant")] ?? ([...name].length > 1 && "mathrm");
      return font ? `\\${font}{${name}}` : name;
    }
    case "mtext":
    case "ms":
      return `\\text{${escapeTex(text)}}`;
    case "mspace":
      return "\\ ";
    case "mfrac":
      return parseFloat(getAttribute("linethickness")) === 0
        ? `{${first} \\atop ${second}}`
        : `\\frac{${first}}{${second}}`;
    case "msqrt":
      return `\\sqrt{${joinOperands(operands)}}`;
    case "mroot":
      return `\\sqrt[${second}]{${first}}`;
    case "msup":
      return `${base}^${groupTex(second)}`;
    case "msub":
    case "munder":
      return `${base}_${groupTex(second)}`;
    case "msubsup":
    case "munderover":
      return `${base}_${groupTex(second)}^${groupTex(third)}`;
    case "mover":
      return Object.hasOwn(ACCENTS, second)
        ? `\\${ACCENTS[second]}{${first}}`
        : `\\overset{${second}}{${first}}`;
    case "mmultiscripts": {
      const divider = children.findIndex((child) => child.kind === "mprescripts");
      const prescripts = divider < 0 ? "" : `{}${formatScripts(operands.slice(divider + 1))}`;
      return prescripts + base + formatScripts(operands.slice(1, divider < 0 ? undefined : divider));
    }
    case "mfenced": {
      const content = operands.join(getAttribute("separators")?.[0] ?? ",");
      return escapeTex(getAttribute("open") ?? "(") + content + escapeTex(getAttribute("close") ?? ")");
    }
    case "mtable":
      return `\\begin{matrix}${operands.join(" \\\\ ")}\\end{matrix}`;
    case "mtr":
    case "mlabeledtr":
      return operands.join(" & ");
    case "semantics":
    case "maction":
      return first;
    case "mphantom":
      return "";
    default:
      return escapeTex(text.trim()) + joinOperands(operands);
  }
}

/**
 * Concatenates `operands`, with a space where `10^3` and `2` would read as `10^32`.
 * @param {string[]} operands
 */
function joinOperands(operands) {
  const needsSpace = (/** @type {number} */ index) =>
    /([_^].|\d)$/.test(operands[index - 1] ?? "") && /^\d/.test(operands[index]);
  return operands.map((operand, index) => (needsSpace(index) ? ` ${operand}` : operand)).join("");
}

/** @param {string[]} scripts Alternating subscripts and superscripts. */
function formatScripts(scripts) {
  return scripts.map((script, index) => script && (index % 2 ? "^" : "_") + groupTex(script)).join("");
}
