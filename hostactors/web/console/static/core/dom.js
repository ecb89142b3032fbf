// A minimal virtual DOM. Views return a tree of `VirtualElement`s, and `patchChildren` reconciles the
// document with it. Strings become only text nodes or attribute values, so text from a site is never parsed
// as HTML.
//
// A DOM element is reused, with its focus and scroll position, while its key is unchanged. The key consists
// of its selector, its `key` prop and its index among the siblings that share both.

/** @typedef {VirtualElement | string | number | false | null | undefined} VirtualNode */
/** @typedef {VirtualNode | { [index: number]: Child, length: number }} Child */
/** @typedef {(event: any) => unknown} Handler */
/** @typedef {(handler: Handler) => (event: Event) => void} ListenerFactory */
/**
 * Attributes, `on…` event handlers, a control's `value` or `checked`, a `key`, and an `onMount` callback.
 * @typedef {Record<string, string | number | boolean | null | undefined | Handler>} Props
 */

const SVG_TAGS = new Set(["svg", "path", "rect", "g", "title"]);
const NON_ATTRIBUTE_PROPS = new Set(["key", "onMount", "class", "value", "checked"]);

/** @type {WeakMap<Node, { key: string, props: Props }>} */
const renderedNodes = new WeakMap();

class VirtualElement {
  /**
   * @param {string} selector
   * @param {Props} props
   * @param {Child} children
   */
  constructor(selector, props, children) {
    this.selector = selector;
    this.props = props;
    this.children = children;
  }
}

/**
 * @param {string} selector A tag name and its classes, such as `div.card`.
 * @param {Props} props
 * @param {Child[]} children
 */
export function h(selector, props = {}, ...children) {
  return new VirtualElement(selector, props, children);
}

/**
 * @param {Element} parent
 * @param {Child} children
 * @param {ListenerFactory} createListener Wraps each event handler in a DOM listener.
 */
export function patchChildren(parent, children, createListener) {
  const desiredChildren = indexChildrenByKey(children);
  /** @type {Map<string, Node>} */
  const reusedNodes = new Map();
  for (const node of [...parent.childNodes]) {
    const key = renderedNodes.get(node)?.key ?? "";
    if (desiredChildren.has(key)) reusedNodes.set(key, node);
    else node.remove();
  }

  let nextNode = parent.firstChild;
  for (const [key, child] of desiredChildren) {
    const node = reusedNodes.get(key) ?? createNode(child);
    if (node === nextNode) nextNode = nextNode.nextSibling;
    else parent.insertBefore(node, nextNode);

    if (child instanceof VirtualElement) updateElement(/** @type {Element} */ (node), child, createListener);
    else if (node.nodeValue !== child) node.nodeValue = child;
    const props = child instanceof VirtualElement ? child.props : {};
    renderedNodes.set(node, { key, props });
    if (!reusedNodes.has(key) && typeof props.onMount === "function") props.onMount(node);
  }
}

/** @param {Child} children */
function indexChildrenByKey(children) {
  /** @type {Map<string, VirtualElement | string>} */
  const childrenByKey = new Map();
  /** @type {Map<string, number>} */
  const siblingCounts = new Map();
  for (const child of /** @type {unknown[]} */ ([children]).flat(Infinity)) {
    if (child == null || child === false || child === "") continue;
    const name = child instanceof VirtualElement ? `${child.selector} ${child.props.key ?? ""}` : "text";
    const siblingIndex = siblingCounts.get(name) ?? 0;
    siblingCounts.set(name, siblingIndex + 1);
    childrenByKey.set(`${name} ${siblingIndex}`, child instanceof VirtualElement ? child : String(child));
  }
  return childrenByKey;
}

/** @param {VirtualElement | string} child */
function createNode(child) {
  if (!(child instanceof VirtualElement)) return document.createTextNode(child);
  const [name] = child.selector.split(".");
  if (SVG_TAGS.has(name)) return document.createElementNS("http://www.w3.org/2000/svg", name);
  return document.createElement(name);
}

/**
 * @param {Element & Record<string, any>} element
 * @param {VirtualElement} tag
 * @param {ListenerFactory} createListener
 */
function updateElement(element, { selector, props, children }, createListener) {
  const previousProps = renderedNodes.get(element)?.props ?? {};
  for (const name of Object.keys({ ...previousProps, ...props })) {
    const value = props[name];
    if (value === previousProps[name] || NON_ATTRIBUTE_PROPS.has(name)) continue;
    if (name.startsWith("on")) element[name] = typeof value === "function" ? createListener(value) : null;
    else if (value == null || (value === false && !name.startsWith("aria-"))) element.removeAttribute(name);
    else element.setAttribute(name, String(value));
  }
  const classes = [...selector.split(".").slice(1), props.class].filter(Boolean).join(" ");
  if (classes !== (element.getAttribute("class") ?? "")) element.setAttribute("class", classes);

  patchChildren(element, children, createListener);
  // Set after the children, because a `select` ignores a value that none of its options has.
  for (const name of ["value", "checked"]) {
    if (name in props && element[name] !== props[name]) element[name] = props[name];
  }
}
