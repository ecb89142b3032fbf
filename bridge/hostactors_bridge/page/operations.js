// Runs the host's invocations: invoke, claim, grant, handler, report.
//
// Every invocation ends with exactly one report, which carries the invocation's revision, unless its handler
// reloads the page. A report made while the link is disconnected is sent after reconnection.

import { startTimer, stopTimer } from "./bus.js";
import { DepthError, countBytes } from "./json.js";
import { AbortController, Promise, createError } from "./link.js";
import { Readiness } from "./readiness.js";
/** @import { Link } from "./link.js" */
/** @import { Ticket } from "./ticket.js" */
/** @import { Frame } from "./types" */

const FAILURE_REASONS = ["login_required", "rate_limited", "challenge", "not_found", "site_changed"];
/** The phases that a revision change aborts. A reloading page may report that it is no longer ready. */
const ACTIVE_PHASES = ["claimed", "running"];
const MESSAGE_LENGTH_MAX = 1024;
/** The truncation length of a cursor. It exceeds the host's limit, so an oversized cursor stays invalid. */
const CURSOR_LENGTH_MAX = 8192;

/**
 * @typedef {(context: object) => unknown} Handler
 * @typedef {object} Call
 * @property {Frame} invoke
 * @property {{executionId: string, revision: string}} ids The fields that identify it in frames.
 * @property {"waiting" | "claimed" | "running" | "reloading"} phase
 * @property {AbortController} controller
 * @property {Handler} [handler]
 * @property {boolean} [hasRequestedReload]
 * @property {number} [progress]
 * @property {number} [heartbeatTimer]
 */

export class Operations {
  readiness;

  #link;
  #ticket;
  /** @type {Map<string, Handler>} */
  #handlers = new Map();
  /** @type {Map<string, Call>} */
  #calls = new Map();
  /** @type {string[]} */
  #unsentReports = [];

  /** @param {Link} link @param {Ticket} ticket */
  constructor(link, ticket) {
    this.#link = link;
    this.#ticket = ticket;
    link.addListener("welcome", () => {
      this.#sendHandlerList();
      for (const report of this.#unsentReports.splice(0)) link.sendFrame(report);
    });
    link.addListener("invoke", (frame) => this.#handleInvoke(frame));
    link.addListener("grant", (frame) => this.#runHandler(this.#calls.get(frame.executionId)));
    link.addListener("abort", ({ executionId, revision }) => {
      const call = this.#calls.get(executionId);
      if (call) this.#abortCall(call);
      else link.sendFrame({ type: "report", executionId, revision, outcome: "cancelled" });
    });
    link.addListener("ping", () => this.#calls.forEach((call) => this.#sendHeartbeat(call)));
    link.addListener("lost", () => this.#abortMatching((call) => call.phase !== "reloading"));
    link.addListener("stalled", () => this.#abortMatching(() => true));
    this.readiness = new Readiness(link, ticket, (revision) =>
      this.#abortMatching(({ phase, ids }) => ACTIVE_PHASES.includes(phase) && ids.revision !== revision),
    );
  }

  /** @param {string} id @param {Handler} handler */
  registerHandler(id, handler) {
    if (typeof id !== "string" || typeof handler !== "function") {
      throw new TypeError("id must be a string and handler must be a function");
    }
    if (this.#handlers.has(id)) throw new Error(`the operation ${id} already has a handler`);
    // A unique wrapper, so that a stale unregister function cannot remove a later registration of `handler`.
    const wrapper = /** @type {Handler} */ (context) => handler(context);
    this.#handlers.set(id, wrapper);
    this.#sendHandlerList();
    return () => {
      if (this.#handlers.get(id) !== wrapper) return;
      this.#handlers.delete(id);
      this.#sendHandlerList();
    };
  }

  #sendHandlerList() {
    this.#link.sendFrame({ type: "handlers", operations: [...this.#handlers.keys()] });
  }

  /** @param {Frame} invoke */
  async #handleInvoke(invoke) {
    const ids = { executionId: invoke.executionId, revision: invoke.revision };
    if (this.#calls.has(ids.executionId)) return;
    if (invoke.reloadCount) this.#ticket.discardTicket();
    /** @type {Call} */
    const call = { invoke, ids, phase: "waiting", controller: new AbortController() };
    this.#calls.set(ids.executionId, call);

    while (this.readiness.pending) await this.readiness.pending.promise.catch(() => {});
    if (!this.#isActive(call)) return;
    call.handler = this.#handlers.get(invoke.operationId);
    if (ids.revision !== this.readiness.revision) {
      this.#abortCall(call);
    } else if (!call.handler) {
      this.#finishCall(call, { outcome: "failed", message: "the operation has no handler" });
    } else {
      call.phase = "claimed";
      this.#link.sendFrame({ type: "claim", ...ids });
    }
  }

  /** @param {Call | undefined} call */
  async #runHandler(call) {
    // A resumed page can receive a grant and its abort in one task, and then must not start the handler.
    await null;
    if (call?.phase !== "claimed" || !this.#isActive(call)) return;
    call.phase = "running";
    this.#scheduleHeartbeat(call);
    let reportFields;
    try {
      const result = await call.handler?.(this.#createContext(call));
      if (call.hasRequestedReload) throw new Error("the handler continued after ctx.reload()");
      reportFields = describeResult(result);
    } catch (error) {
      reportFields = describeError(error);
    }
    this.#finishCall(call, call.controller.signal.aborted ? { outcome: "cancelled" } : reportFields);
  }

  /** @param {Call} call */
  #createContext(call) {
    const { executionId, input, limit, cursor = "", resource, reloadCount = 0 } = call.invoke;
    return Object.freeze({
      executionId,
      input,
      cursor,
      limit,
      resource,
      reloadCount,
      signal: call.controller.signal,
      report: async (/** @type {number} */ progress) => this.#reportProgress(call, progress),
      reload: () => this.#reloadPage(call),
    });
  }

  /** @param {Call} call @param {number} progress */
  #reportProgress(call, progress) {
    if (typeof progress !== "number" || !(progress >= 0 && progress <= 100)) {
      throw new RangeError("progress must be a number from 0 to 100");
    }
    // Changes within one percent wait for the next heartbeat, so that a tight loop cannot flood the host.
    const hasPercentChanged = Math.floor(progress) !== Math.floor(call.progress ?? -1);
    call.progress = progress;
    if (hasPercentChanged) this.#sendHeartbeat(call);
  }

  /** @param {Call} call */
  #scheduleHeartbeat(call) {
    call.heartbeatTimer = startTimer(() => {
      this.#sendHeartbeat(call);
      this.#scheduleHeartbeat(call);
    }, this.#link.limits.heartbeatIntervalMs);
  }

  /** @param {Call} call */
  #sendHeartbeat(call) {
    if (call.phase !== "running" || !this.#isActive(call)) return;
    this.#link.sendFrame({ type: "progress", ...call.ids, progress: call.progress });
  }

  /** @param {Call} call @returns {Promise<never>} */
  async #reloadPage(call) {
    const { signal } = call.controller;
    if (!this.#isActive(call)) {
      throw createError("execution_unavailable", "the handler has already returned or was aborted");
    }
    call.hasRequestedReload = true;
    const frame = { type: "reload", ...call.ids };
    const { ticket } = await this.#link.sendRequest(frame, { urgent: true, signal });
    if (this.#isActive(call)) {
      signal.throwIfAborted();
      this.#ticket.saveTicket(ticket);
      call.phase = "reloading";
      location.reload();
    }
    return new Promise(() => {});
  }

  /** @param {(call: Call) => boolean} isAffected */
  #abortMatching(isAffected) {
    for (const call of this.#calls.values()) if (isAffected(call)) this.#abortCall(call);
  }

  /** @param {Call} call */
  #abortCall(call) {
    call.controller.abort();
    if (call.phase !== "running") this.#finishCall(call, { outcome: "cancelled" });
  }

  /** @param {Call} call */
  #isActive(call) {
    return this.#calls.get(call.ids.executionId) === call;
  }

  /** @param {Call} call @param {object} reportFields */
  #finishCall(call, reportFields) {
    if (!this.#isActive(call)) return;
    this.#calls.delete(call.ids.executionId);
    stopTimer(call.heartbeatTimer);
    if (call.phase === "reloading") this.#ticket.discardTicket();
    const report = this.#encodeReport({ type: "report", ...call.ids, ...reportFields });
    if (!this.#link.sendFrame(report)) this.#unsentReports.push(report);
  }

  /** @param {Frame} report */
  #encodeReport(report) {
    let cause;
    try {
      const text = this.#link.encodeValue(report);
      if (text.length <= this.#link.limits.reportCharsMax) return text;
      cause = { dataBytes: countBytes(this.#link.encodeValue(report.data)) };
    } catch (error) {
      cause = { tooDeep: error instanceof DepthError, message: describeError(error).message };
    }
    return this.#link.encodeValue({ ...report, data: null, unsendable: true, ...cause });
  }
}

/** @param {any} result */
function describeResult(result) {
  if (typeof result !== "object" || result === null) {
    throw new TypeError("the handler's return value must be a non-null object");
  }
  const count = result.count ?? 0;
  const cursor = result.nextCursor ?? "";
  const isPaginationValid = Number.isFinite(count) && typeof cursor === "string";
  return {
    outcome: "succeeded",
    data: result.data,
    // The host rejects a negative count as invalid pagination.
    count: isPaginationValid ? count : -1,
    nextCursor: isPaginationValid ? cursor.slice(0, CURSOR_LENGTH_MAX) : "",
    hasMore: Boolean(result.hasMore),
    truncated: Boolean(result.truncated),
  };
}

/** @param {any} error Any thrown value, including an object whose getters throw. */
function describeError(error) {
  try {
    const reason = FAILURE_REASONS.find((code) => code === error?.code);
    const { noEffect, retryAfterSeconds, siteMessage } = error ?? {};
    return {
      outcome: "failed",
      reason,
      message: String(error?.message ?? error).slice(0, MESSAGE_LENGTH_MAX),
      noEffect: noEffect === true || undefined,
      retryAfterSeconds: Number.isFinite(retryAfterSeconds) ? retryAfterSeconds : undefined,
      siteMessage: typeof siteMessage === "string" ? siteMessage.slice(0, MESSAGE_LENGTH_MAX) : undefined,
    };
  } catch {
    return { outcome: "failed", message: "" };
  }
}
