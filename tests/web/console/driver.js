// Locators and waits for the console tests. Controls are located by their accessible name. `within` restricts
// a search to the container with that `aria-label`, or else to the smallest container that displays that text.

const CONTROL_SELECTOR = "button, a, summary, input, select, textarea, [role=option]";
const CONTAINER_SELECTOR = "tr, .row, .field, .notice, .card, .segmented, .sidebar nav, .page-header, dialog";
/** Events that can change the value of a predicate without a DOM mutation or a render. */
const STATE_EVENTS = ["load", "loadedmetadata", "scroll", "resize", "focusin", "transitionend"];

/** @type {Element | null} The control that the next click must hit. */
let expectedClickTarget = null;

/** @param {any} element */
function getAccessibleNames(element) {
  const labels = [...(element.labels ?? [])].map(
    (label) => [...label.childNodes].find((node) => node instanceof Text)?.data,
  );
  const contents = element.matches("select, textarea")
    ? []
    : [element.innerText, element.querySelector(".title, .grow")?.innerText];
  return [element.ariaLabel, ...labels, ...contents].map((name) => name?.trim());
}

function getTopLayer() {
  return [...document.querySelectorAll("dialog")].at(-1) ?? document.body;
}

/** @param {string} within */
function findContainers(within) {
  if (!within) return [getTopLayer()];
  const containers = /** @type {HTMLElement[]} */ ([...getTopLayer().querySelectorAll(CONTAINER_SELECTOR)]);
  const labelled = containers.filter((container) => container.ariaLabel === within);
  const matches =
    labelled.length > 0
      ? labelled
      : containers.filter(
          (container) => container.localName !== "nav" && container.innerText.includes(within),
        );
  return matches.toSorted((first, second) => first.innerText.length - second.innerText.length);
}

/**
 * @param {string} label
 * @param {string} within
 * @returns {any}
 */
function findControl(label, within) {
  const controls = findContainers(within).flatMap((container) => [
    ...container.querySelectorAll(CONTROL_SELECTOR),
  ]);
  const matches = controls.filter(
    (control) => control.checkVisibility() && getAccessibleNames(control).includes(label),
  );
  return matches.find((control) => within || !control.closest(".sidebar"));
}

/**
 * Resolves after the next render, DOM mutation or event in `STATE_EVENTS`.
 * @param {AbortSignal} timeoutSignal
 */
async function waitForChange(timeoutSignal) {
  const { promise, resolve } = Promise.withResolvers();
  const controller = new AbortController();
  const options = { capture: true, signal: controller.signal };
  const observer = new MutationObserver(resolve);
  observer.observe(document, { subtree: true, childList: true, attributes: true, characterData: true });
  for (const type of STATE_EVENTS) document.addEventListener(type, resolve, options);
  timeoutSignal.addEventListener("abort", resolve, options);
  renderer?.callAfterRender(resolve);
  await promise;
  observer.disconnect();
  controller.abort();
}

/** @type {{ callAfterRender: (callback: (value: unknown) => void) => void } | undefined} */
let renderer;

/**
 * Returns the first truthy result of `predicate`, or null after `timeoutMs`.
 * @param {() => unknown} predicate
 * @param {number} timeoutMs
 */
async function waitUntil(predicate, timeoutMs) {
  renderer ??= await import(new URL("core/renderer.js", location.href).href);
  for (const signal = AbortSignal.timeout(timeoutMs); !signal.aborted; await waitForChange(signal)) {
    try {
      const result = predicate();
      if (result) return result;
    } catch {
      // An element that the predicate reads does not exist yet.
    }
  }
  return null;
}

/**
 * Returns the center of a control if a click there would activate it, and sets `expectedClickTarget`.
 * @param {string} label
 * @param {string} within
 */
function prepareClick(label, within) {
  const control = findControl(label, within);
  if (control.disabled || control.closest("[aria-busy]")) return null;
  control.scrollIntoView({ block: "center", inline: "center" });
  const { left, top, width, height } = control.getClientRects()[0];
  const point = { x: left + width / 2, y: top + height / 2 };
  if (!control.contains(document.elementFromPoint(point.x, point.y))) return null;
  expectedClickTarget = control;
  Object.assign(window, { wasClickBlocked: true });
  return point;
}

// A render can move the control between `prepareClick` and the click. The harness retries a blocked click.
addEventListener(
  "click",
  (event) => {
    if (!expectedClickTarget) return;
    const wasClickBlocked = !event.composedPath().includes(expectedClickTarget);
    expectedClickTarget = null;
    Object.assign(window, { wasClickBlocked });
    if (!wasClickBlocked) return;
    event.preventDefault();
    event.stopImmediatePropagation();
  },
  { capture: true },
);

/**
 * Selects an option by script, because headless Chromium displays no list to click in.
 * @param {string} label
 * @param {string} optionText
 * @param {string} within
 */
function selectOption(label, optionText, within) {
  const select = findControl(label, within);
  select.value = [...select.options].find((option) => option.label.includes(optionText)).value;
  return select.dispatchEvent(new Event("change"));
}

/** @param {string} within */
function getText(within) {
  return findContainers(within)[0]?.innerText ?? "";
}

function findUnlabelledControls() {
  const controls = [...getTopLayer().querySelectorAll(CONTROL_SELECTOR)];
  return controls
    .filter((control) => !getAccessibleNames(control).some(Boolean))
    .map((control) => control.outerHTML);
}

Object.assign(window, {
  findControl,
  findUnlabelledControls,
  getText,
  prepareClick,
  selectOption,
  waitUntil,
});
