// Forwards lines between the SDK and a route, in batches and with credit-based flow control (documents.py).
//
// On the DevTools and extension routes it runs in an isolated world, which a site cannot access. It therefore
// enforces the limits on what a page can send to the host.

import { Bus, startTimer, stopTimer } from "./bus.js";
/** @import { Settings } from "./types" */

/** A deliberately malformed line, which makes the host end the document's sessions. */
const INVALID_LINE = "broken";

export class Relay {
  #bus;
  #limits;
  #sendBatch;
  #isOpen = false;
  /** @type {string[]} */
  #outgoingLines = [];
  /** @type {string[]} */
  #incomingLines = [];
  #outgoingChars = 0;
  #creditCount = 0;
  #unacknowledgedCount = 0;
  #isFlushQueued = false;
  /** @type {number | undefined} */
  #stallTimer;

  /** @param {Settings} settings @param {(batch: string) => void} sendBatch */
  constructor({ channel, limits }, sendBatch) {
    this.#bus = new Bus(channel);
    this.#limits = limits;
    this.#sendBatch = sendBatch;
    this.#bus.addListener("up", (line) => this.#isOpen && this.#enqueueLine(line));
    this.#bus.addListener("down", (_, event) => event.preventDefault());
    // Also emitted when a newer relay replaces this one, after a host restart or a page restore.
    this.#bus.addListener("lost", () => this.#resetState());
  }

  /** Starts a new connection, on which every session must send `hello`. */
  handleConnect() {
    this.handleDisconnect();
    this.#isOpen = true;
    this.#bus.emitEvent("open");
  }

  handleDisconnect() {
    this.#bus.emitEvent("lost");
  }

  /** @param {string} delivery One digit for the credit, followed by an optional line. */
  receiveDelivery(delivery) {
    this.receiveLine(delivery.slice(1), delivery[0] === "1");
  }

  /** @param {string} line @param {boolean} credit */
  receiveLine(line, credit) {
    if (credit) this.#creditCount++;
    if (line) {
      this.#unacknowledgedCount++;
      if (this.#incomingLines.push(line) === 1) this.#dispatchIncoming();
    }
    this.#scheduleFlush();
  }

  /** Dispatches received lines. Retries while a debugger has paused the page and its listeners. */
  #dispatchIncoming() {
    while (this.#incomingLines.length && this.#bus.emitEvent("down", this.#incomingLines[0])) {
      this.#incomingLines.shift();
    }
    if (this.#incomingLines.length) startTimer(() => this.#dispatchIncoming());
  }

  #resetState() {
    this.#isOpen = false;
    this.#outgoingLines = [];
    this.#incomingLines = [];
    this.#outgoingChars = this.#creditCount = this.#unacknowledgedCount = 0;
    this.#stopStallTimer();
  }

  /** @param {unknown} line */
  #enqueueLine(line) {
    const { lineCharsMax, queueCharsMax } = this.#limits;
    const isValidLine = typeof line === "string" && line !== "" && line.length <= lineCharsMax;
    if (isValidLine && this.#outgoingChars + line.length <= queueCharsMax) {
      this.#outgoingLines.push(line);
      this.#outgoingChars += line.length;
    } else {
      this.#outgoingLines = [INVALID_LINE];
      this.#isOpen = false;
    }
    this.#scheduleFlush();
  }

  async #scheduleFlush() {
    if (this.#isFlushQueued) return;
    this.#isFlushQueued = true;
    await null;
    this.#isFlushQueued = false;
    const { unacknowledgedMax, stallTimeoutMs } = this.#limits;
    const isBatchDue = () => this.#outgoingLines.length > 0 || this.#unacknowledgedCount >= unacknowledgedMax;
    while (this.#creditCount > 0 && isBatchDue()) {
      this.#creditCount--;
      this.#unacknowledgedCount = 0;
      this.#stopStallTimer();
      this.#sendBatch(this.#takeBatch());
    }
    if (this.#outgoingLines.length) {
      this.#stallTimer ??= startTimer(() => this.#bus.emitEvent("stalled"), stallTimeoutMs);
    }
  }

  #takeBatch() {
    const { batchCharsMax, batchLinesMax } = this.#limits;
    let lineCount = 0;
    let charCount = 0;
    while (lineCount < this.#outgoingLines.length && lineCount < batchLinesMax && charCount < batchCharsMax) {
      charCount += this.#outgoingLines[lineCount++].length;
    }
    this.#outgoingChars -= charCount;
    return this.#outgoingLines.splice(0, lineCount).join("\n").toWellFormed();
  }

  #stopStallTimer() {
    stopTimer(this.#stallTimer);
    this.#stallTimer = undefined;
  }
}
