// One session's link to the host. It reconnects with the relay until the host closes the session.

import { startTimer, stopTimer } from "./bus.js";
import { encodeJson, parseJson } from "./json.js";
/** @import { Bus } from "./bus.js" */
/** @import { Frame, Script, Settings } from "./types" */

export const { AbortController, Promise } = globalThis;

/** @param {string} code @param {string} [message] */
export function createError(code, message = code) {
  return Object.assign(new Error(message), { code });
}

/** Returns a random hexadecimal session ID. Avoids `Array.from`, which a site may have overridden. */
function generateSessionId() {
  let id = "";
  for (const byte of crypto.getRandomValues(new Uint8Array(16))) id += byte.toString(16).padStart(2, "0");
  return id;
}

/**
 * @typedef {object} Request
 * @property {string} text
 * @property {boolean} urgent Is sent before queued messages and captures.
 * @property {(error: unknown, data?: unknown) => void} settleRequest
 */

export class Link {
  sessionId = generateSessionId();
  isConnected = false;
  limits;

  #bus;
  #closeReason = "";
  #lastId = 0;
  /** @type {Map<string, ((frame: Frame) => void)[]>} */
  #listeners = new Map();
  /** @type {Map<number, Request>} */
  #unsentRequests = new Map();
  /** @type {Map<number, Request>} */
  #pendingRequests = new Map();
  /** Frames received while the page is frozen. DevTools can run code then, but no handler may start. */
  #deferredFrames = /** @type {Frame[] | null} */ (null);

  /** @param {Bus} bus @param {Settings} settings */
  constructor(bus, settings) {
    this.#bus = bus;
    this.limits = settings.limits;
    bus.addListener("down", (line) => {
      if (line.startsWith(this.sessionId)) this.#handleFrame(parseJson(line.slice(this.sessionId.length)));
    });
    bus.addListener("lost", () => this.#handleDisconnect());
    bus.addListener("stalled", () => this.#notifyListeners({ type: "stalled" }));
    addEventListener("pagehide", (event) => event.isTrusted && this.#handlePageHide(), true);
    addEventListener("freeze", (event) => event.isTrusted && (this.#deferredFrames = []), true);
    addEventListener("resume", (event) => event.isTrusted && this.#handleResume(), true);
  }

  /** @param {Script} script @param {number} version */
  openSession(script, version) {
    const { userAgent } = navigator;
    const url = location.href;
    const hello = this.encodeValue({ type: "hello", version, script: script.key, url, userAgent });
    const sendHello = () => {
      this.#handleDisconnect();
      if (!this.#closeReason) this.#bus.emitEvent("up", this.sessionId + hello);
    };
    this.#bus.addListener("open", sendHello);
    sendHello();
  }

  /**
   * Adds a listener for host frames of `type`, or for the `lost`, `left` or `stalled` event.
   * @param {string} type @param {(frame: Frame) => void} listener
   */
  addListener(type, listener) {
    this.#listeners.set(type, [...(this.#listeners.get(type) ?? []), listener]);
  }

  /** @param {unknown} value */
  encodeValue(value) {
    return encodeJson(value, this.limits.depthMax);
  }

  /** @param {Frame | string} frame @returns {boolean} false if the link is disconnected */
  sendFrame(frame) {
    if (!this.isConnected) return false;
    this.#bus.emitEvent("up", this.sessionId + (typeof frame === "string" ? frame : this.encodeValue(frame)));
    return true;
  }

  /**
   * Sends a request at most once, when the link is connected and has a free request slot.
   * @param {Frame} frame
   * @param {{urgent?: boolean, timeoutMs?: number, signal?: AbortSignal}} [options]
   * @returns {Promise<any>} the reply's data
   */
  sendRequest(frame, { urgent = false, timeoutMs = this.limits.requestTimeoutMs, signal } = {}) {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      if (this.#closeReason) throw createError("closed", this.#closeReason);
      const id = ++this.#lastId;
      const text = this.encodeValue({ ...frame, id });
      const onTimeout = () => settleRequest(createError("unavailable", `no reply within ${timeoutMs} ms`));
      const timer = startTimer(onTimeout, timeoutMs);
      /** @type {Request["settleRequest"]} */
      const settleRequest = (error, data) => {
        stopTimer(timer);
        this.#unsentRequests.delete(id);
        this.#pendingRequests.delete(id);
        if (error) reject(error);
        else resolve(data);
        this.#flushRequests();
      };
      signal?.addEventListener("abort", () => settleRequest(signal.reason));
      const request = { text, urgent, settleRequest };
      if (urgent && this.isConnected) this.#transmitRequest(id, request);
      else this.#unsentRequests.set(id, request);
      this.#flushRequests();
    });
  }

  #flushRequests() {
    for (const [id, request] of this.#unsentRequests) {
      if (!this.isConnected || this.#pendingRequests.size >= this.limits.requestsMax) return;
      this.#transmitRequest(id, request);
    }
  }

  /** @param {number} id @param {Request} request */
  #transmitRequest(id, request) {
    this.#unsentRequests.delete(id);
    this.#pendingRequests.set(id, request);
    this.sendFrame(request.text);
  }

  /** @param {Frame} frame */
  #handleFrame(frame) {
    if (this.#deferredFrames) {
      this.#deferredFrames.push(frame);
    } else if (frame.type === "reply") {
      const error = frame.error && createError(frame.error);
      this.#pendingRequests.get(frame.id)?.settleRequest(error, frame.data ?? null);
    } else if (frame.type === "close") {
      this.#closeReason = frame.reason;
      this.#handleDisconnect();
      const error = createError("closed", frame.reason);
      for (const request of this.#unsentRequests.values()) request.settleRequest(error);
    } else if (frame.type === "welcome") {
      this.isConnected = true;
      this.#notifyListeners(frame);
      for (const [id, request] of this.#unsentRequests) {
        if (request.urgent) this.#transmitRequest(id, request);
      }
      this.#flushRequests();
    } else if (this.isConnected) {
      this.#notifyListeners(frame);
    }
  }

  /** @param {Frame} frame */
  #notifyListeners(frame) {
    for (const listener of this.#listeners.get(frame.type) ?? []) listener(frame);
  }

  #handleResume() {
    const deferredFrames = this.#deferredFrames ?? [];
    this.#deferredFrames = null;
    for (const frame of deferredFrames) this.#handleFrame(frame);
  }

  #handlePageHide() {
    this.#handleDisconnect();
    this.#notifyListeners({ type: "left" });
  }

  #handleDisconnect() {
    if (this.#deferredFrames) this.#deferredFrames = [];
    if (!this.isConnected) return;
    this.isConnected = false;
    const error = createError("unavailable", "the connection to the host was lost");
    for (const request of this.#pendingRequests.values()) request.settleRequest(error);
    this.#notifyListeners({ type: "lost" });
  }
}
