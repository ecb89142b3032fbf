// Page lifecycle tracking and reconnection, for the extension and proxy relays.

import { startTimer, stopTimer } from "./bus.js";

const RETRY_MS_MIN = 100;
const RETRY_MS_MAX = 5_000;

/**
 * Calls `openConnection` while the page is active, and reconnects with exponential back-off.
 * @param {(onOpen: () => void, onDisconnect: () => void) => (cached: boolean) => void} openConnection
 *   Returns a function that closes the connection. It may be called after a disconnection, because a
 *   browser aborts a page's requests before it dispatches `pagehide`.
 */
export function maintainConnection(openConnection) {
  let retryDelayMs = RETRY_MS_MIN;
  /** @type {((cached: boolean) => void) | undefined} */
  let closeConnection;
  /** @type {number | undefined} */
  let retryTimer;

  function startConnection() {
    closeConnection = openConnection(
      () => (retryDelayMs = RETRY_MS_MIN),
      () => {
        retryTimer = startTimer(startConnection, retryDelayMs);
        retryDelayMs = Math.min(2 * retryDelayMs, RETRY_MS_MAX);
      },
    );
  }

  addEventListener("pageshow", (event) => event.isTrusted && event.persisted && startConnection(), true);
  addEventListener(
    "pagehide",
    (event) => {
      if (!event.isTrusted) return;
      stopTimer(retryTimer);
      closeConnection?.(event.persisted);
      closeConnection = undefined;
    },
    true,
  );
  // Do not connect from a prerendered page until it is activated.
  const { prerendering } = /** @type {any} */ (document);
  if (prerendering) document.addEventListener("prerenderingchange", startConnection);
  else startConnection();
}
