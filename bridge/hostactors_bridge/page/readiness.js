// `setState`: synchronizes the plugin's latest page state with the host.

import { startTimer } from "./bus.js";
import { AbortController, Promise, createError } from "./link.js";
/** @import { Link } from "./link.js" */
/** @import { Ticket } from "./ticket.js" */
/** @import { Frame } from "./types" */

const LOGIN_STATES = ["unknown", "authenticated", "required"];
const TITLE_LENGTH_MAX = 128;
const RETRY_DELAY_MS = 250;

export class Readiness {
  /** @type {string | undefined} */
  revision;
  /** @type {{key: string, controller: AbortController, promise: Promise<{revision: string}>} | undefined} */
  pending;

  #link;
  #ticket;
  #onRevision;
  /** @type {Frame | undefined} */
  #latestState;

  /** @param {Link} link @param {Ticket} ticket @param {(revision: string) => void} onRevision */
  constructor(link, ticket, onRevision) {
    this.#link = link;
    this.#ticket = ticket;
    this.#onRevision = onRevision;
    link.addListener("welcome", () => this.#latestState && this.#updateState(this.#latestState));
    link.addListener("left", () => this.#abortPending("the page was unloaded"));
  }

  /** @param {{ready?: unknown, login?: string, context?: unknown}} [state] */
  setState(state) {
    const login = state?.login || "unknown";
    if (!LOGIN_STATES.includes(login)) {
      return Promise.reject(new TypeError(`login must be one of ${LOGIN_STATES}`));
    }
    this.#latestState = {
      type: "state",
      url: location.href,
      title: [...`${document.title}`.slice(0, 2 * TITLE_LENGTH_MAX)].slice(0, TITLE_LENGTH_MAX).join(""),
      ready: state?.ready === true,
      login,
      context: String(state?.context ?? ""),
    };
    return this.#updateState(this.#latestState);
  }

  /** @param {Frame} state */
  #updateState(state) {
    const key = this.#link.encodeValue(state);
    if (this.pending?.key === key) return this.pending.promise;
    this.#abortPending("a newer state replaced this one");
    const controller = new AbortController();
    const promise = this.#sendState(state, controller);
    // Plugins often ignore this promise, and the site must not see an unhandled rejection.
    promise.catch(() => {});
    this.pending = { key, controller, promise };
    return promise;
  }

  /** @param {string} message */
  #abortPending(message) {
    this.pending?.controller.abort(createError("aborted", message));
    this.pending = undefined;
  }

  /** @param {Frame} state @param {AbortController} controller */
  async #sendState(state, controller) {
    const { stateAttempts, stateTimeoutMs } = this.#link.limits;
    const options = { urgent: true, timeoutMs: stateTimeoutMs, signal: controller.signal };
    try {
      for (let attempt = 1; ; attempt++) {
        try {
          const ticket = state.ready ? this.#ticket.readTicket() : "";
          const { revision } = await this.#link.sendRequest({ ...state, ticket }, options);
          this.revision = revision;
          this.#onRevision(revision);
          return { revision };
        } catch (error) {
          if (/** @type {any} */ (error).code !== "unavailable" || attempt === stateAttempts) throw error;
          await new Promise((resolve) => startTimer(resolve, attempt * RETRY_DELAY_MS));
        }
      }
    } finally {
      if (this.pending?.controller === controller) this.pending = undefined;
    }
  }
}
