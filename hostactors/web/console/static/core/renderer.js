// The render loop. The page is a function of the current state, and is re-rendered after each event and each
// response from the host, so views change plain values and never the DOM.

import { patchChildren } from "./dom.js";

/** @import { Child, ListenerFactory } from "./dom.js" */

/** The maximum delay of a render that is missing data, in milliseconds. It avoids partial renders. */
const RENDER_DEFER_TIMEOUT_MS = 150;

/** @type {{ render: () => Child, createListener: ListenerFactory }} */
let app;
/** @type {Map<string, { value: any, isUsed: boolean }>} */
const viewStates = new Map();
/** @type {(() => void)[]} */
const renderCallbacks = [];
let isScheduled = false;
let isDataMissing = false;
let deferStartTime = 0;

/** @param {typeof app} options */
export function mountApp(options) {
  app = options;
  scheduleRender();
}

export function scheduleRender() {
  if (isScheduled || !app) return;
  isScheduled = true;
  setTimeout(renderDocument);
}

/** Marks the current render as missing data, which defers it by up to `RENDER_DEFER_TIMEOUT_MS`. */
export function deferRender() {
  isDataMissing = true;
}

/**
 * Calls `callback` after the next render that has all its data.
 * @param {() => void} callback
 */
export function callAfterRender(callback) {
  renderCallbacks.push(callback);
}

/**
 * Returns the state stored under `key`. It is discarded after the first render that does not request it.
 * @template T
 * @param {string} key
 * @param {() => T} createState
 * @returns {T}
 */
export function getViewState(key, createState) {
  const entry = viewStates.get(key) ?? { value: createState(), isUsed: true };
  entry.isUsed = true;
  viewStates.set(key, entry);
  return entry.value;
}

function renderDocument() {
  isScheduled = isDataMissing = false;
  for (const entry of viewStates.values()) entry.isUsed = false;
  const tree = app.render();

  if (!isDataMissing) deferStartTime = 0;
  else if (!deferStartTime) {
    deferStartTime = performance.now();
    setTimeout(scheduleRender, RENDER_DEFER_TIMEOUT_MS + 1);
  }
  if (isDataMissing && performance.now() < deferStartTime + RENDER_DEFER_TIMEOUT_MS) return;

  patchChildren(document.body, tree, app.createListener);
  if (isDataMissing) return;
  for (const [key, { isUsed }] of viewStates) if (!isUsed) viewStates.delete(key);
  for (const callback of renderCallbacks.splice(0)) callback();
}
