// On the DevTools route, a credit is a function call that stays pending until the page has a batch to return.
// This needs no binding and no `Runtime.enable`, which sites can detect, and takes one message per frame.

import { Relay } from "./relay.js";
/** @import { Settings } from "./types" */

/** @param {Settings} settings @param {string} origin The origin that the host expects. */
export function connectRelay(settings, origin) {
  if (globalThis.origin !== origin) return null;
  /** @type {((batch: string) => void)[]} */
  const pendingCalls = [];
  const relay = new Relay(settings, (batch) => pendingCalls.shift()?.(batch));
  relay.handleConnect();
  return (/** @type {string} */ line, /** @type {boolean} */ credit) => {
    const batch = credit ? new Promise((resolve) => pendingCalls.push(resolve)) : undefined;
    relay.receiveLine(line, credit);
    return batch;
  };
}
