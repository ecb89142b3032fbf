// The extension's side of mutual authentication. The host's side is pairing.py.

const VERSION = 1;
const PORT_CANDIDATE_COUNT = 4;
const HANDSHAKE_TIMEOUT_MS = 10_000;
const UNKNOWN_KEY = 4401;
/** These close codes are unauthenticated, so they affect only the popup's status. */
const STATES_BY_CLOSE_CODE = new Map([
  [UNKNOWN_KEY, "refused"],
  [4426, "outdated"],
]);

/**
 * @typedef {object} Pairing
 * @property {number} port
 * @property {string} key
 * @property {boolean} [isCode] The key is the user's one-time code.
 * @property {string} [profile]
 */

/** @param {string} code @returns {Pairing | undefined} */
export function parseCode(code) {
  const [, port, key] = /^(\d{4,5})-([0-9a-f]{32})$/.exec(code.replace(/\s/g, "").toLowerCase()) ?? [];
  return key ? { port: Number(port), key, isCode: true } : undefined;
}

/**
 * @param {Pairing} pairing
 * @returns {Promise<{socket: WebSocket, pairing: Pairing} | string>} on failure, the state for the popup
 */
export async function findHost(pairing) {
  let state = "searching";
  for (let port = pairing.port; port < pairing.port + PORT_CANDIDATE_COUNT; port++) {
    const socket = new WebSocket(`ws://127.0.0.1:${port}/v${VERSION}/extension`);
    const timer = setTimeout(() => socket.close(), HANDSHAKE_TIMEOUT_MS);
    try {
      const acceptedPairing = await authenticateHost(socket, port, pairing);
      return acceptedPairing ? { socket, pairing: acceptedPairing } : "revoked";
    } catch (error) {
      socket.close();
      state = STATES_BY_CLOSE_CODE.get(/** @type {CloseEvent} */ (error).code) ?? state;
    } finally {
      clearTimeout(timer);
    }
  }
  return state;
}

/**
 * @param {WebSocket} socket @param {number} port @param {Pairing} pairing
 * @returns {Promise<Pairing | undefined>} undefined if the authenticated host has revoked the key
 */
async function authenticateHost(socket, port, { key, isCode, ...otherFields }) {
  const closePromise = new Promise((_, reject) => (socket.onclose = reject));
  /** @param {"open" | "message"} type @returns {Promise<any>} */
  const waitForEvent = (type) =>
    Promise.race([
      closePromise,
      new Promise((resolve) => socket.addEventListener(type, resolve, { once: true })),
    ]);

  await waitForEvent("open");
  const nonce = encodeHex(crypto.getRandomValues(new Uint8Array(16)).buffer);
  const id = encodeHex(await crypto.subtle.digest("SHA-256", encodeUtf8(key))).slice(0, 16);
  socket.send(JSON.stringify({ version: VERSION, id, nonce }));

  const challenge = JSON.parse((await waitForEvent("message")).data);
  const transcript = `${port} ${nonce} ${challenge.nonce}`;
  if (challenge.proof !== (await computeSignature(key, `host ${transcript}`))) {
    throw new Error("the host's proof does not match the pairing key");
  }
  const longTermKey = isCode ? await computeSignature(key, `key ${transcript}`) : key;
  socket.send(await computeSignature(key, `extension ${transcript}`));

  try {
    const { profile } = JSON.parse((await waitForEvent("message")).data);
    return { ...otherFields, key: longTermKey, profile };
  } catch (error) {
    if (/** @type {CloseEvent} */ (error).code === UNKNOWN_KEY) return undefined;
    throw error;
  }
}

/** @param {string} key @param {string} text */
async function computeSignature(key, text) {
  const algorithm = { name: "HMAC", hash: "SHA-256" };
  const cryptoKey = await crypto.subtle.importKey("raw", encodeUtf8(key), algorithm, false, ["sign"]);
  return encodeHex(await crypto.subtle.sign(algorithm, cryptoKey, encodeUtf8(text)));
}

/** @param {string} text */
function encodeUtf8(text) {
  return new TextEncoder().encode(text);
}

/** @param {ArrayBuffer} buffer */
function encodeHex(buffer) {
  return Array.from(new Uint8Array(buffer), (byte) => byte.toString(16).padStart(2, "0")).join("");
}
