// File previews and uploads. Files are transferred in chunks through the API, so no URL contains the token.

import { HostError, requireHostError, sendRequest } from "../core/api.js";
import { h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { scheduleRender } from "../core/renderer.js";
import { renderCodeBlock, renderCopyableText, renderError, renderNotice, renderProgressBar } from "../ui/layout.js";
import { openDialog } from "../ui/overlays.js";

/** The size limit for a preview, which is buffered in memory. */
const PREVIEW_BYTES_MAX = 256 * 2 ** 20;
/** @type {Record<string, string | undefined>} */
const UTF16_BYTE_ORDER_MARKS = { "255,254": "utf-16le", "254,255": "utf-16be" };
/** The upload chunk size in bytes. After base64 encoding, a chunk is below the request size limit. */
const UPLOAD_CHUNK_BYTES = 2 ** 20;

/**
 * @param {string} title
 * @param {{ resourceId: string } | { downloadId: string }} source
 */
export function openPreview(title, source) {
  /** @type {{ fraction?: number, url?: string, text?: string, mime?: string, message?: string, error?: HostError, closed?: boolean }} */
  const state = {};

  async function loadPreview() {
    const chunks = [];
    for (let offset = 0; !state.closed; scheduleRender()) {
      const { mime, size, data, nextOffset } = await sendRequest("read_preview", { ...source, offset });
      if (state.closed) return;
      const bytes = Uint8Array.from(atob(data), (character) => character.charCodeAt(0));
      if (mime.startsWith("text/")) {
        showText(bytes, mime, nextOffset > 0);
        return;
      }
      if (size > PREVIEW_BYTES_MAX) {
        state.message = t("The file exceeds the preview limit of 256 MiB. Open it from its directory.");
        return;
      }
      chunks.push(bytes);
      if (!nextOffset) {
        Object.assign(state, { mime, url: URL.createObjectURL(new Blob(chunks, { type: mime })) });
        return;
      }
      offset = nextOffset;
      state.fraction = offset / size;
    }
  }

  /**
   * Shows the first chunk of a text file. A longer text would make the page unresponsive.
   * @param {Uint8Array} bytes
   * @param {string} mime
   * @param {boolean} isTruncated
   */
  function showText(bytes, mime, isTruncated) {
    const encoding = UTF16_BYTE_ORDER_MARKS[bytes.subarray(0, 2).join()] ?? mime.split("charset=")[1];
    try {
      state.text = new TextDecoder(encoding, { fatal: true }).decode(bytes, { stream: isTruncated });
      if (isTruncated) state.message = t("Only the first 2 MiB are shown. Download the file to read the rest.");
    } catch {
      handleMediaError();
    }
  }

  function handleMediaError() {
    state.message = t("This browser cannot decode the file's format.");
  }

  function renderPreview() {
    const { fraction, url, text, mime, message, error } = state;
    if (text !== undefined)
      return [message && renderNotice("neutral", message), renderCodeBlock(text, { class: "unbounded" })];
    if (error || message) return renderError(error) ?? renderNotice("neutral", message);
    if (!mime) return renderProgressBar(t("Loading…"), fraction);
    // The blob's type selects the browser's PDF viewer, which runs in its own origin and does not load in a
    // sandboxed frame.
    if (mime === "application/pdf") return h("iframe.preview", { src: url, title });
    if (mime.startsWith("image/"))
      return h("img.preview", { src: url, alt: title, onerror: handleMediaError });
    return h(mime.startsWith("audio/") ? "audio.preview" : "video.preview", {
      src: url,
      controls: true,
      onerror: handleMediaError,
    });
  }

  function releasePreview() {
    state.closed = true;
    if (state.url) URL.revokeObjectURL(state.url);
  }

  openDialog({ title, class: "wide", renderContent: renderPreview, onClose: releasePreview });
  loadPreview()
    .catch((error) => (state.error = requireHostError(error)))
    .finally(scheduleRender);
}

/**
 * @param {File} file
 * @param {string} uploadId The ID under which the host stores the file.
 * @param {(fraction: number) => void} onProgress
 */
export async function uploadFile(file, uploadId, onProgress) {
  for (let offset = 0; offset < file.size; offset += UPLOAD_CHUNK_BYTES) {
    const end = Math.min(offset + UPLOAD_CHUNK_BYTES, file.size);
    const data = await encodeBase64(file.slice(offset, end));
    await sendRequest("upload_file", { uploadId, data, first: offset === 0, last: end === file.size });
    onProgress(end / file.size);
  }
}

/**
 * @param {Blob} blob
 * @returns {Promise<string>}
 */
function encodeBase64(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).split(",")[1]);
    reader.onerror = () =>
      reject(new HostError("unreadable", t("The file could not be read. Choose it again.")));
    reader.readAsDataURL(blob);
  });
}

/**
 * @param {string} title
 * @param {string} path
 */
export function showSavedFile(title, path) {
  openDialog({
    title,
    renderContent: () => [renderNotice("success", t("Saved.")), renderCopyableText(path, t("Copy its path"))],
  });
}
