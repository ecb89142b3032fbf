/** @typedef {import("../lib/boxes.js").Box} Box */
/**
 * @typedef {object} Metrics Totals for a box and its descendants.
 * @property {number} length Characters of text.
 * @property {number} linkLength Those that are inside links.
 * @property {number} proseLength Those that are outside links, in a block long enough to be a sentence.
 * @property {number} paragraphLength The prose that is in the box's own text or in its child `<p>` elements.
 * @property {number} inlineLength Those that are outside links and outside descendant blocks.
 * @property {number} proseOffset The `proseLength` of everything before the box.
 */
/** @typedef {(box: Box) => Metrics} TextMetrics */

const SENTENCE_LENGTH_MIN = 60;
/** Several paragraphs. */
export const LONG_PROSE_LENGTH = 1000;

/** Returns the length of `text`, in which a CJK character counts for three. @param {string} text */
function measureString(text) {
  return text.length + 2 * (text.length - text.replace(/[\u3040-\u9fff\uac00-\ud7af]+/g, "").length);
}

/** Measures every box under `root` in one traversal. @param {Box} root @returns {TextMetrics} */
export function measureText(root) {
  /** @type {Map<Element, Metrics>} */
  const metricsByElement = new Map();
  let proseOffset = 0;
  /** @param {Box} box @param {boolean} isInLink */
  function measureBox(box, isInLink) {
    isInLink ||= box.tag === "a" && box.element.hasAttribute("href");
    const metrics = { length: 0, linkLength: 0, proseLength: 0, paragraphLength: 0, inlineLength: 0, proseOffset };
    for (const child of box.formula ? [box.formula] : box.children) {
      if (typeof child === "string") {
        const length = measureString(child.trim());
        metrics.length += length;
        metrics[isInLink ? "linkLength" : "inlineLength"] += length;
        continue;
      }
      const childMetrics = measureBox(child, isInLink);
      metrics.length += childMetrics.length;
      metrics.linkLength += childMetrics.linkLength;
      metrics.proseLength += childMetrics.proseLength;
      if (child.tag === "p") metrics.paragraphLength += childMetrics.proseLength;
      if (child.layout !== "block") metrics.inlineLength += childMetrics.inlineLength;
    }
    if (box.layout === "block" && metrics.inlineLength >= SENTENCE_LENGTH_MIN) {
      metrics.proseLength += metrics.inlineLength;
      if (box.tag !== "p") metrics.paragraphLength += metrics.inlineLength;
      proseOffset += metrics.inlineLength;
    }
    if (box.unread && !metrics.length) metrics.length = 1;
    metricsByElement.set(box.element, metrics);
    return metrics;
  }
  measureBox(root, false);
  return (box) => /** @type {Metrics} */ (metricsByElement.get(box.element));
}
