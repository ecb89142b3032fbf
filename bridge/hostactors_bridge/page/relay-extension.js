// The relay of the extension route. It runs in the user-script world and connects to the service worker.

import { Bus } from "./bus.js";
import { maintainConnection } from "./reconnect.js";
import { Relay } from "./relay.js";
/** @import { Settings } from "./types" */

/** @param {Settings} settings */
export function connectRelay(settings) {
  const worldGlobal = /** @type {any} */ (globalThis);
  if (worldGlobal[settings.channel]) return;
  worldGlobal[settings.channel] = true;

  /** @type {chrome.runtime.Port} */
  let port;
  const relay = new Relay(settings, (batch) => port.postMessage(batch));

  /** @type {Parameters<typeof maintainConnection>[0]} */
  function openPort(onOpen, onClose) {
    let isOpen = true;
    port = worldGlobal.chrome.runtime.connect();
    port.onMessage.addListener((message) => {
      if (typeof message === "string") return relay.receiveDelivery(message);
      if (!message.epoch) return relay.handleDisconnect();
      port.postMessage(message);
      onOpen();
      relay.handleConnect();
    });
    port.onDisconnect.addListener(() => {
      isOpen = false;
      void worldGlobal.chrome.runtime.lastError;
      relay.handleDisconnect();
      // No runtime ID means that the extension was removed or reloaded, so this world can never reconnect.
      if (worldGlobal.chrome.runtime?.id) onClose();
    });
    return (cached) => {
      relay.handleDisconnect();
      if (isOpen) port.postMessage({ cached });
      port.disconnect();
    };
  }

  // Match patterns are broader than a plugin's rules, so the port opens only when a session sends a line.
  const bus = new Bus(settings.channel);
  let isStarted = false;
  bus.addListener("up", () => {
    if (isStarted) return;
    isStarted = true;
    maintainConnection(openPort);
  });
  bus.emitEvent("open");
}
