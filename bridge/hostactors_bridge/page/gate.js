// Forwards the offers of an extension's content scripts to the SDK, if their key is in `keys`.

import { Bus } from "./bus.js";

/** @param {string} channel @param {string[]} keys */
export function openGate(channel, keys) {
  const sdkBus = new Bus(channel);
  new Bus(`${channel}gated`).addListener("offer", (offer, event) => {
    event.preventDefault();
    if (keys.includes(offer[0].key)) sdkBus.emitEvent("offer", offer);
  });
}
