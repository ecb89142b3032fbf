// The page SDK: runs each offered script that matches this document, with its own `pageApi`.

import { Bus, startTimer } from "./bus.js";
import { createCaptureApi } from "./capture.js";
import { countBytes, parseJson } from "./json.js";
import { Link, Promise, createError } from "./link.js";
import { matchesDocument } from "./matching.js";
import { Operations } from "./operations.js";
import { Ticket } from "./ticket.js";
/** @import { Load, Script, Settings } from "./types" */

const logError = console.error.bind(console);

/** @param {Settings} settings */
export function installSdk(settings) {
  if (settings.ownOrigins.includes(location.origin)) return;
  const bus = new Bus(settings.channel);
  const startedScripts = new Set();

  /** @param {Script} script @param {Load} load */
  function runIfMatching(script, load) {
    const name = `${script.pluginId}/${script.scriptId}`;
    if (location.href === "about:blank") {
      onWindowReused(() => runIfMatching(script, load));
    } else if (!startedScripts.has(name) && matchesDocument(script)) {
      startedScripts.add(name);
      const pageApi = createPageApi(script, bus, settings);
      load((main) => main.call(window, pageApi).catch((error) => logError(name, error)));
    }
  }
  bus.addListener("offer", ([script, load], event) => {
    // A reconnecting host injects the SDK again. Only the first instance knows which scripts have started.
    event.stopImmediatePropagation();
    event.preventDefault();
    runIfMatching(script, load);
  });
}

/**
 * Calls `callback` if a blank popup or frame reuses its window for a same-origin document.
 *
 * The browser does not inject scripts again in that case. A top-priority task that is queued at `pagehide`
 * runs before the parser.
 * @param {() => void} callback
 */
function onWindowReused(callback) {
  const { scheduler } = /** @type {any} */ (globalThis);
  const queueCallback = () => scheduler.postTask(callback, { priority: "user-blocking" }).catch(() => {});
  addEventListener("pagehide", queueCallback, { once: true });
}

/** @param {Script} script @param {Bus} bus @param {Settings} settings */
function createPageApi(script, bus, settings) {
  const { pluginId, pluginVersion, scriptId, bridge } = script;
  const { limits } = settings;
  const link = new Link(bus, settings);
  const ticketStorageKey = [settings.channel, pluginId, scriptId, window === window.top].join("/");
  const ticket = new Ticket(ticketStorageKey, limits.checkpointLifetimeMs);
  const operations = new Operations(link, ticket);
  /** @type {Set<(message: unknown) => void>} */
  const listeners = new Set();
  /** @type {Promise<boolean> | undefined} */
  let probeResult;

  function requireLink() {
    if (!bridge) throw createError("no_bridge", `this API requires "bridge": true in the script ${scriptId}`);
    return link;
  }

  link.addListener("message", ({ message }) => {
    for (const listener of [...listeners]) {
      (async () => listener(message))().catch((error) => logError(pluginId, error));
    }
  });
  if (bridge) link.openSession(script, settings.version);

  return Object.freeze({
    pluginId,
    pluginVersion,
    scriptId,
    pageSessionId: bridge ? link.sessionId : "",
    /** @param {unknown} message */
    async send(message) {
      const text = requireLink().encodeValue(message);
      if (countBytes(text) > limits.messageBytesMax) {
        throw createError("message_too_large", `message exceeds ${limits.messageBytesMax} bytes`);
      }
      return link.sendRequest({ type: "send", message: parseJson(text) });
    },
    /** @param {(message: unknown) => void} listener */
    onMessage(listener) {
      if (typeof listener !== "function") throw new TypeError("listener must be a function");
      listeners.add(listener);
      return () => void listeners.delete(listener);
    },
    probe() {
      probeResult ??= new Promise((resolve) => {
        if (link.isConnected || !bridge) return resolve(bridge);
        link.addListener("welcome", () => resolve(true));
        startTimer(() => resolve(false), limits.probeTimeoutMs);
      });
      return probeResult;
    },
    capture: createCaptureApi(requireLink),
    operations: Object.freeze({
      handle: operations.registerHandler.bind(operations),
      hasPendingReload: () => ticket.readTicket() !== "",
      /** @param {object} state */
      setState: (state) => (bridge ? operations.readiness.setState(state) : (async () => requireLink())()),
    }),
  });
}
