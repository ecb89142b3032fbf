// Text that CSS generates: `content` values, counters and list markers.

const CONTENT_TOKEN = /"((?:[^"\\]|\\.)*)"|([\w-]+)\(((?:"(?:[^"\\]|\\.)*"|[^)])*)\)|[\w-]+|\//g;
/** @type {Record<string, string>} */
const QUOTES = { "open-quote": "“", "close-quote": "”" };
const ROMAN_DIGITS = Object.entries({
  m: 1000,
  cm: 900,
  d: 500,
  cd: 400,
  c: 100,
  xc: 90,
  l: 50,
  xl: 40,
  x: 10,
  ix: 9,
  v: 5,
  iv: 4,
  i: 1,
});

/** The CSS counters that are in scope, during a traversal in document order. */
export class Counters {
  /** @type {{name: string, value: number, depth: number}[]} The outermost is first. */
  #stack = [];

  /**
   * Applies the counter properties of an element or pseudo-element at `depth`.
   * @param {CSSStyleDeclaration} style
   * @param {number} depth
   * @param {Element} [element]
   */
  update(style, depth, element) {
    while ((this.#stack.at(-1)?.depth ?? 0) > depth) this.#stack.pop();
    const start = Number(element?.getAttribute("start") ?? 1);
    const implicitReset = element?.matches("ol, ul") ? `list-item ${start - 1} ` : "";
    const implicitIncrement = style.display === "list-item" ? "list-item 1 " : "";
    for (const { name, value } of parseCounters(implicitReset + style.counterReset)) {
      this.#stack = this.#stack.filter((counter) => counter.name !== name || counter.depth !== depth);
      this.#stack.push({ name, value, depth });
    }
    for (const { name, value } of parseCounters(implicitIncrement + style.counterIncrement)) {
      this.#getCounter(name, depth).value += value;
    }
    for (const { name, value } of parseCounters(style.counterSet))
      this.#getCounter(name, depth).value = value;
  }

  /** Returns the values of the nested counters called `name`. @param {string} name */
  getValues(name) {
    const values = this.#stack.filter((counter) => counter.name === name).map(({ value }) => value);
    return values.length ? values : [0];
  }

  /** @param {string} name @param {number} depth */
  #getCounter(name, depth) {
    const counter = this.#stack.findLast((counter) => counter.name === name);
    return counter ?? this.#stack[this.#stack.push({ name, value: 0, depth }) - 1];
  }
}

/** @param {string} declaration A computed value such as `section 0 figure 0`. */
function parseCounters(declaration) {
  return [...declaration.matchAll(/(\S+) (-?\d+)/g)].map(([, name, value]) => ({
    name,
    value: Number(value),
  }));
}

/**
 * Returns the text of a computed `content` value, without the private-use characters of icon fonts.
 * @param {string} content
 * @param {Counters} [counters]
 */
export function evaluateContent(content, counters) {
  let text = "";
  for (const [token, literal, functionName, parameters] of content.matchAll(CONTENT_TOKEN)) {
    // Alternative text follows the slash.
    if (token === "/" && text) break;
    if (literal !== undefined) {
      text += literal.replace(/\\(?:([\da-f]{1,6}) ?|(.))/gi, (_, hex, character) => {
        return character ?? String.fromCodePoint(parseInt(hex, 16));
      });
    } else if (functionName?.startsWith("counter")) {
      const [, name, separator, style] = /^([^,]+)(?:, "(.*)")?(?:, (.+))?$/.exec(parameters) ?? [];
      const values = counters?.getValues(name).slice(separator === undefined ? -1 : 0) ?? [];
      text += values.map((value) => formatCounter(value, style)).join(separator);
    } else {
      text += QUOTES[token] ?? "";
    }
  }
  return text.replace(/\p{Co}/gu, "");
}

/**
 * Formats `value` in a Latin, Roman or decimal counter style. Any other style gives the decimal number.
 * @param {number} value
 */
export function formatCounter(value, style = "decimal") {
  let text = "";
  if (value > 0 && /-(alpha|latin)$/.test(style)) {
    for (let rest = value; rest > 0; rest = Math.floor((rest - 1) / 26)) {
      text = String.fromCharCode(97 + ((rest - 1) % 26)) + text;
    }
  } else if (value > 0 && value < 4000 && style.endsWith("-roman")) {
    for (const [digit, digitValue] of ROMAN_DIGITS) {
      text += digit.repeat(Math.floor(value / digitValue));
      value %= digitValue;
    }
  } else {
    return String(value).padStart(style === "decimal-leading-zero" ? 2 : 1, "0");
  }
  return style.startsWith("upper") ? text.toUpperCase() : text;
}
