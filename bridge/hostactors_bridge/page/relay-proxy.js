// The relay of the proxy route. It runs in the main world and connects to the page's own origin, which the
// proxy forwards to the bridge server.

import { maintainConnection } from "./reconnect.js";
import { Relay } from "./relay.js";
/** @import { Settings } from "./types" */

const { EventSource, WebSocket } = globalThis;
const nativeFetch = fetch.bind(globalThis);
const CLOSE_CODE_UNLOADED = 4000;
const CLOSE_CODE_CACHED = 4001;

/**
 * @param {Settings} settings
 * @param {string} basePath The reserved path.
 * @param {string} token
 * @param {("socket" | "events")[]} transports The transports that the page's policy allows, preferred first.
 */
export function connectRelay(settings, basePath, token, transports) {
  /** @type {(batch: string) => void} */
  let sendBatch;
  const relay = new Relay(settings, (batch) => sendBatch(batch));
  /** @param {string} name */
  const buildUrl = (name) => `${location.origin}${basePath}/${name}?token=${token}`;

  /** @type {Parameters<typeof maintainConnection>[0]} */
  function openSocket(onOpen, onDisconnect) {
    const socket = new WebSocket(buildUrl("socket").replace("http", "ws"));
    sendBatch = socket.send.bind(socket);
    socket.onopen = onOpen;
    socket.onmessage = ({ data }) => relay.receiveDelivery(data);
    socket.onclose = onDisconnect;
    return (cached) => {
      socket.onclose = null;
      socket.close(cached ? CLOSE_CODE_CACHED : CLOSE_CODE_UNLOADED);
    };
  }

  /** @type {Parameters<typeof maintainConnection>[0]} */
  function openEvents(onOpen, onDisconnect) {
    const eventSource = new EventSource(buildUrl("events"));
    let streamId = "";
    let isPaused = false;
    let isClosed = false;
    /** @type {Promise<unknown>} */
    let sendQueueTail = Promise.resolve();
    const closeStream = () => {
      isClosed = true;
      eventSource.close();
    };
    const handleFailure = () => {
      if (!isClosed) onDisconnect();
      closeStream();
    };
    sendBatch = (body) => {
      const url = `${buildUrl("send")}&stream=${streamId}`;
      // Send sequentially, since concurrent requests may be reordered.
      sendQueueTail = sendQueueTail.then(async () => {
        if (!isClosed && !(await nativeFetch(url, { method: "POST", body })).ok) handleFailure();
      }).catch(handleFailure);
    };
    eventSource.onmessage = ({ data, lastEventId }) => {
      if (!streamId) onOpen();
      streamId = lastEventId;
      relay.receiveDelivery(data);
    };
    eventSource.addEventListener("pause", () => (isPaused = true));
    eventSource.onerror = () => (isPaused ? (isPaused = false) : handleFailure());
    return (cached) => {
      closeStream();
      const url = `${buildUrl("leave")}&stream=${streamId}&cached=${cached}`;
      if (streamId) nativeFetch(url, { method: "POST", keepalive: true }).catch(() => {});
    };
  }

  // An intermediary may block WebSockets, so fall back to the next transport after a failure.
  let failureCount = 0;
  maintainConnection((onOpen, onDisconnect) => {
    const openTransport = transports[failureCount % transports.length] === "socket" ? openSocket : openEvents;
    const closeTransport = openTransport(
      () => {
        failureCount = -1;
        onOpen();
        relay.handleConnect();
      },
      () => {
        failureCount++;
        relay.handleDisconnect();
        onDisconnect();
      },
    );
    return (cached) => {
      failureCount = 0;
      relay.handleDisconnect();
      closeTransport(cached);
    };
  });
}
