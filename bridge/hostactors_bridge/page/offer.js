// Passes one plugin script to the SDK.

import { matchesPattern } from "./matching.js";
/** @import { Load, Script } from "./types" */

/** @param {string} channel @param {Script} script @param {Load} load */
export function offerScript(channel, script, load) {
  // Check the domain now. A site can tamper with a blank popup or frame before the SDK's later check, and the
  // script may contain its plugin's settings.
  const host = location.hostname || /\/\/(.+?)(:\d+)?$/.exec(origin)?.[1] || "";
  if (!script.domains.some((domain) => matchesPattern(domain, host.replace(/^\[|\]$/g, "")))) return;

  const event = new CustomEvent(`${channel}offer`, { cancelable: true, detail: [script, load] });
  const dispatchOffer = () => performance.dispatchEvent(event);
  // Listeners and timers are suspended while a new popup waits for the debugger, so retry once.
  if (dispatchOffer()) setTimeout(dispatchOffer);
}
