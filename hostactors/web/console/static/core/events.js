// Wraps every event handler of the console, so that one user gesture causes at most one action.
//
// An activation is a click or a form submission. A handler that returns a promise is an action. Its element
// ignores events until the promise settles. In addition, the second half of a double click or a double Enter
// is dropped if the first half started an action, or if another element has moved under the pointer.

import { refreshVersions } from "./queries.js";
import { scheduleRender } from "./renderer.js";
import { expireStatuses } from "./status.js";

/** @import { Handler } from "./dom.js" */

const DOUBLE_CLICK_INTERVAL_MS = 500;
const DOUBLE_CLICK_DISTANCE_PX = 8;
const ACTIVATION_EVENTS = ["click", "submit"];
const EDIT_EVENTS = ["input", "change"];
const ACTIVATION_KEYS = ["Enter", " ", "Control", "Meta"];

/** @type {{ element: Element, time: number, isAction: boolean } | null} Null once a new gesture has begun. */
let lastActivation = null;
let lastPointerDown = { clientX: NaN, clientY: NaN };
/** True if the browser reported the last input as a repeat, even after `DOUBLE_CLICK_INTERVAL_MS`. */
let isRepeatedInput = false;

/**
 * Returns the DOM listener for `handler`.
 * @param {Handler} handler
 * @param {(error: unknown) => void} onError Called if the promise that `handler` returns is rejected.
 */
export function createListener(handler, onError) {
  return async (/** @type {Event} */ event) => {
    const element = /** @type {Element} */ (event.currentTarget);
    const isActivation = ACTIVATION_EVENTS.includes(event.type);
    if (event.type === "submit") event.preventDefault();
    if (element.ariaBusy || (isActivation && isDuplicateActivation(element, event.timeStamp))) return;
    if (isActivation || EDIT_EVENTS.includes(event.type)) expireStatuses();

    const result = handler(event);
    const isAction = result instanceof Promise;
    if (isActivation) lastActivation = { element, time: event.timeStamp, isAction };
    scheduleRender();
    if (!isAction) return;

    element.ariaBusy = "true";
    await result.catch(onError);
    await refreshVersions();
    element.ariaBusy = null;
    scheduleRender();
  };
}

/**
 * @param {Element} element
 * @param {number} time
 */
function isDuplicateActivation(element, time) {
  if (!lastActivation || (element === lastActivation.element && !lastActivation.isAction)) return false;
  return isRepeatedInput || time - lastActivation.time < DOUBLE_CLICK_INTERVAL_MS;
}

/** @param {MouseEvent} event */
function isNearLastPointerDown({ clientX, clientY }) {
  const distance = Math.hypot(clientX - lastPointerDown.clientX, clientY - lastPointerDown.clientY);
  return distance <= DOUBLE_CLICK_DISTANCE_PX;
}

addEventListener("mousemove", (event) => {
  // The threshold keeps a slight movement between the two clicks from starting a new gesture.
  if (!isNearLastPointerDown(event)) lastActivation = null;
});
addEventListener("mousedown", (event) => {
  isRepeatedInput = event.detail > 1;
  if (!isRepeatedInput && !isNearLastPointerDown(event)) lastActivation = null;
  lastPointerDown = event;
});
addEventListener(
  "keydown",
  (event) => {
    isRepeatedInput = event.repeat;
    if (!ACTIVATION_KEYS.includes(event.key)) lastActivation = null;
  },
  { capture: true },
);
addEventListener("input", () => (lastActivation = null));
