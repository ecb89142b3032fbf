// Maintains one connection to the host, and multiplexes the documents' lines over it. See profile.py.
//
// The browser may terminate this worker at any time. An alarm, a browser start or a page's reconnection
// restarts it. The pairing is its only persistent state.

import {
  allowsUserScripts,
  getCookies,
  listScripts,
  registerStaged,
  stageScript,
  unregisterScripts,
} from "./commands.js";
import { findHost, parseCode } from "./handshake.js";
/** @import { Pairing } from "./handshake.js" */

/** The keep-alive interval. The browser terminates a service worker after 30 s without a message. */
const KEEP_ALIVE_INTERVAL_MS = 20_000;
const BLOCKED_KEEP_ALIVE_INTERVAL_MS = 1_000;
const RETRY_MS_MIN = 250;
const RETRY_MS_MAX = 5_000;

/** @type {Map<number, chrome.runtime.Port>} */
const ports = new Map();
/** The documents that acknowledged the current connection. Batches from other documents are stale. */
const registeredDocuments = new Set();
let lastDocumentId = 0;
let epoch = 0;
/** @type {WebSocket | undefined} */
let hostSocket;
let state = "unpaired";
let profile = "";
let retryDelayMs = RETRY_MS_MIN;
/** @type {number | undefined} */
let timer;
/** Connection attempts are serialized, so that there is never more than one connection. */
let attemptQueueTail = Promise.resolve();

/** @param {object} message */
function sendControlMessage(message) {
  hostSocket?.send(JSON.stringify(message));
}

/** @param {string} newState */
function setState(newState) {
  state = newState;
  chrome.action.setBadgeText({ text: state === "connected" ? "" : "!" });
}

/** @param {Pairing} [newPairing] A pairing code to use instead of the stored pairing. */
function connectToHost(newPairing) {
  const attempt = attemptQueueTail.then(() => attemptConnection(newPairing));
  attemptQueueTail = attempt.then(() => {}, console.error);
  return attempt;
}

/** @param {Pairing} [newPairing] @returns {Promise<string>} the resulting state */
async function attemptConnection(newPairing) {
  if (hostSocket && !newPairing) return state;
  const pairing = newPairing ?? /** @type {Pairing} */ ((await chrome.storage.local.get("pairing")).pairing);
  const result = pairing ? await findHost(pairing) : "unpaired";
  if (typeof result !== "string") {
    attachSocket(result.socket);
    profile = result.pairing.profile ?? "";
    await chrome.storage.local.set({ pairing: result.pairing });
    return "connected";
  }
  if (!newPairing) {
    setState(result);
    if (result === "revoked") await unregisterScripts();
    else if (pairing) scheduleRetry();
  }
  return result;
}

function scheduleRetry() {
  clearTimeout(timer);
  timer = setTimeout(connectToHost, retryDelayMs);
  retryDelayMs = Math.min(2 * retryDelayMs, RETRY_MS_MAX);
}

/** @param {WebSocket} socket */
function attachSocket(socket) {
  closeSocket();
  hostSocket = socket;
  epoch++;
  retryDelayMs = RETRY_MS_MIN;
  let hasReceivedMessage = true;
  const handleDisconnect = () => {
    closeSocket();
    scheduleRetry();
  };
  const sendKeepAlive = () => {
    // After system sleep, a dead connection can appear open for minutes.
    if (!hasReceivedMessage && state === "connected") return handleDisconnect();
    hasReceivedMessage = false;
    const isAllowed = allowsUserScripts();
    setState(isAllowed ? "connected" : "blocked");
    const build = chrome.runtime.getManifest().version_name;
    sendControlMessage({ type: "alive", allowsUserScripts: isAllowed, build });
    timer = setTimeout(sendKeepAlive, isAllowed ? KEEP_ALIVE_INTERVAL_MS : BLOCKED_KEEP_ALIVE_INTERVAL_MS);
  };
  socket.onclose = handleDisconnect;
  socket.onmessage = ({ data }) => {
    hasReceivedMessage = true;
    if (data.startsWith("{")) return handleCommand(socket, JSON.parse(data));
    const separatorIndex = data.indexOf(" ");
    ports.get(Number(data.slice(0, separatorIndex)))?.postMessage(data.slice(separatorIndex + 1));
  };
  sendKeepAlive();
  for (const port of ports.values()) port.postMessage({ epoch });
}

function closeSocket() {
  clearTimeout(timer);
  setState("searching");
  if (!hostSocket) return;
  hostSocket.onclose = hostSocket.onmessage = null;
  hostSocket.close();
  hostSocket = undefined;
  registeredDocuments.clear();
  for (const port of ports.values()) port.postMessage({ epoch: 0 });
}

/** @type {Record<string, (command: any) => unknown>} */
const COMMAND_HANDLERS = {
  list: listScripts,
  stage: ({ script }) => stageScript(script),
  register: ({ inOpenTabs }) => registerStaged(inOpenTabs),
  unregister: ({ ids }) => unregisterScripts(ids),
  cookies: ({ document, url }) => getCookies(ports.get(document)?.sender ?? {}, url),
};

/** @param {WebSocket} socket @param {any} command */
async function handleCommand(socket, command) {
  if (command.type === "alive") return;
  let outcome;
  try {
    outcome = { value: await COMMAND_HANDLERS[command.type](command) };
  } catch (error) {
    outcome = { error: String(error) };
  }
  if (socket === hostSocket) sendControlMessage({ type: "answer", id: command.id, ...outcome });
}

/** @param {chrome.runtime.Port} port @param {number} document */
function registerDocument(port, document) {
  const { tab, origin = "", frameId } = port.sender ?? {};
  registeredDocuments.add(document);
  sendControlMessage({ type: "opened", document, tab: tab?.id ?? -1, origin, top: frameId === 0 });
}

chrome.runtime.onUserScriptConnect.addListener((port) => {
  const document = ++lastDocumentId;
  /** @param {boolean} cached */
  function unregisterDocument(cached) {
    ports.delete(document);
    if (registeredDocuments.delete(document)) sendControlMessage({ type: "left", document, cached });
  }
  ports.set(document, port);
  port.onMessage.addListener((message) => {
    if (typeof message === "string") {
      if (registeredDocuments.has(document)) hostSocket?.send(`${document} ${message}`);
    } else if ("cached" in message) {
      unregisterDocument(message.cached);
    } else if (hostSocket && message.epoch === epoch) {
      registerDocument(port, document);
    }
  });
  port.onDisconnect.addListener(() =>
    unregisterDocument(/back\/forward/.test(chrome.runtime.lastError?.message ?? "")),
  );
  if (hostSocket) port.postMessage({ epoch });
});

chrome.tabs.onRemoved.addListener((tab) => sendControlMessage({ type: "tabclosed", tab }));

/** @type {Record<string, (request: any) => Promise<string | undefined>>} */
const POPUP_REQUESTS = {
  status: async () => void (await attemptQueueTail),
  async pair({ code }) {
    const newPairing = parseCode(code);
    return newPairing ? connectToHost(newPairing) : "malformed";
  },
  async forget() {
    await chrome.storage.local.remove("pairing");
    await attemptQueueTail;
    closeSocket();
    await unregisterScripts();
    return connectToHost();
  },
};

chrome.runtime.onMessage.addListener((request, _, respond) => {
  POPUP_REQUESTS[request.type](request).then((outcome) =>
    respond({ outcome, state, profile, documents: ports.size }),
  );
  return true;
});

chrome.runtime.onStartup.addListener(() => connectToHost());
chrome.alarms.onAlarm.addListener(() => connectToHost());
chrome.alarms.create("connect", { periodInMinutes: 0.5 });
connectToHost();
