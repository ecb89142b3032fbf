// `pageApi.capture`: uploads bytes to the host's Capture Store.

import { Promise } from "./link.js";
/** @import { Link } from "./link.js" */

const { ArrayBuffer, Uint8Array } = globalThis;
const encodeBase64 = btoa.bind(globalThis);
const ARGUMENT_COUNT_MAX = 8192;

/** @param {() => Link} requireLink */
export function createCaptureApi(requireLink) {
  /** @type {Promise<unknown>} */
  let queueTail = Promise.resolve();

  /**
   * Serializes calls, so that the frames of two writes never interleave even if neither is awaited.
   * @param {string} action @param {unknown} key @param {Uint8Array} [bytes]
   */
  function enqueueAction(action, key, bytes) {
    const link = requireLink();
    if (typeof key !== "string" || key.length > link.limits.messageBytesMax) {
      throw new TypeError(`key must be a string of at most ${link.limits.messageBytesMax} characters`);
    }
    const frame = { type: "capture", action, key };
    const result = queueTail.then(async () => {
      if (!bytes) {
        await link.sendRequest(frame);
        return { ok: true };
      }
      let data;
      for (let offset = 0; offset < bytes.length; offset += link.limits.captureFrameBytes) {
        const chunk = bytes.subarray(offset, offset + link.limits.captureFrameBytes);
        data = await link.sendRequest({ ...frame, data: encodeBytes(chunk) });
      }
      return { ok: true, data };
    });
    queueTail = result.catch(() => {});
    return result;
  }

  return Object.freeze({
    start: async (/** @type {string} */ key) => enqueueAction("start", key),
    complete: async (/** @type {string} */ key) => enqueueAction("complete", key),
    abort: async (/** @type {string} */ key) => enqueueAction("abort", key),
    /** @param {string} key @param {ArrayBuffer | ArrayBufferView} data */
    async write(key, data) {
      const bytesMax = requireLink().limits.captureWriteBytesMax;
      if (!(data?.byteLength > 0 && data.byteLength <= bytesMax)) {
        throw new RangeError(`data must be a buffer or a view of 1 to ${bytesMax} bytes`);
      }
      const view = ArrayBuffer.isView(data)
        ? new Uint8Array(data.buffer, data.byteOffset, data.byteLength)
        : new Uint8Array(data);
      // Copy the bytes, since a player reuses its buffer as soon as this call returns.
      return enqueueAction("write", key, view.slice());
    },
  });
}

/** @param {Uint8Array} bytes */
function encodeBytes(bytes) {
  let text = "";
  for (let offset = 0; offset < bytes.length; offset += ARGUMENT_COUNT_MAX) {
    text += Reflect.apply(String.fromCharCode, null, bytes.subarray(offset, offset + ARGUMENT_COUNT_MAX));
  }
  return encodeBase64(text);
}
