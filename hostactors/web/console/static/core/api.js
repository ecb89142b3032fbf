// The client for the host's command API: authentication, the connection state and error types.

import { t } from "./i18n.js";
import { parseJson } from "./json.js";

/** @import { CommandResults } from "../types.js" */
/** @typedef {"connected" | "disconnected" | "locked"} ConnectionState */

// The token is in localStorage, which is scoped by port. A cookie would be sent to every port of the host.
const TOKEN_KEY = "token";

/** Dispatches a `change` event after each transition of `state`. */
export const connection = Object.assign(new EventTarget(), {
  state: /** @type {ConnectionState} */ (localStorage.getItem(TOKEN_KEY) ? "connected" : "locked"),
  isLinkRejected: false,
});

/** @type {Set<string>} The requests with side effects that got no response, as `COMMAND BODY`. */
const unconfirmedRequests = new Set();

/** An expected failure, with an error code and a message for the user. Any other exception is a bug. */
export class HostError extends Error {
  /**
   * @param {string} code
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** A request with side effects got no response, so the host may or may not have applied it. */
export class UnknownOutcomeError extends HostError {
  /** @param {string} request An entry of `unconfirmedRequests`. */
  constructor(request) {
    super(
      "outcome_unknown",
      t("The host did not respond, so this request may have been applied. Check before you send it again."),
    );
    this.allowResend = () => unconfirmedRequests.delete(request);
  }
}

/**
 * Sends a request that is safe to repeat: a query, or a call with an idempotency key.
 * @template {keyof CommandResults} Name
 * @param {Name} command
 * @param {object} [args] Properties that are `undefined` are omitted.
 * @returns {Promise<CommandResults[Name]>}
 * @throws {HostError} With the code `no_response` if the connection fails.
 */
export async function sendRequest(command, args = {}) {
  const token = localStorage.getItem(TOKEN_KEY);
  try {
    const data = await postRequest(`api/${command}`, JSON.stringify(args), {
      Authorization: `Bearer ${token}`,
    });
    if (connection.state === "disconnected") setConnectionState("connected");
    return data;
  } catch (error) {
    const { code } = requireHostError(error);
    if (code === "no_response" && connection.state === "connected") setConnectionState("disconnected");
    if (code === "unauthorized" && token === localStorage.getItem(TOKEN_KEY)) removeToken();
    throw error;
  }
}

/**
 * Sends a request with side effects. After a lost response, an identical request is blocked until the user
 * calls `allowResend` on the error.
 * @template {keyof CommandResults} Name
 * @param {Name} command
 * @param {object} [args]
 * @throws {UnknownOutcomeError} If this request, or an identical earlier one, got no response.
 */
export async function sendCommand(command, args = {}) {
  const request = `${command} ${JSON.stringify(args)}`;
  if (unconfirmedRequests.has(request)) throw new UnknownOutcomeError(request);
  try {
    return await sendRequest(command, args);
  } catch (error) {
    if (!["no_response", "outcome_unknown"].includes(requireHostError(error).code)) throw error;
    unconfirmedRequests.add(request);
    throw new UnknownOutcomeError(request);
  }
}

/**
 * Exchanges the `code` of a one-time link for a token.
 * @param {string} code
 */
export async function unlockConsole(code) {
  try {
    localStorage.setItem(TOKEN_KEY, await postRequest("unlock", code));
    connection.isLinkRejected = false;
    setConnectionState("connected");
  } catch (error) {
    connection.isLinkRejected = requireHostError(error).code === "unauthorized";
  }
}

export async function lockConsole() {
  await sendRequest("lock_console");
  removeToken();
}

/**
 * Returns `error` if it is a `HostError`, and rethrows it otherwise.
 * @param {unknown} error
 */
export function requireHostError(error) {
  if (error instanceof HostError) return error;
  throw error;
}

/**
 * Sends a POST request, and returns the `data` of the response envelope.
 * @param {string} path
 * @param {string} body
 * @param {Record<string, string>} [headers]
 */
async function postRequest(path, body, headers) {
  let envelope;
  try {
    envelope = parseJson(await (await fetch(path, { method: "POST", body, headers })).text());
  } catch {
    throw new HostError("no_response", t("The host did not respond to the HTTP request."));
  }
  if (!envelope.code) throw new HostError(envelope.errorCode, envelope.message);
  return envelope.data;
}

function removeToken() {
  localStorage.removeItem(TOKEN_KEY);
  setConnectionState("locked");
}

/** @param {ConnectionState} state */
function setConnectionState(state) {
  if (connection.state === state) return;
  connection.state = state;
  connection.dispatchEvent(new Event("change"));
}

// All console tabs of an origin share the token, so they lock and unlock together.
addEventListener("storage", ({ key, newValue }) => {
  if (key === TOKEN_KEY) setConnectionState(newValue ? "connected" : "locked");
});
