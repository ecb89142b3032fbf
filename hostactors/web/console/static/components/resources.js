// List rows for resources, downloads and artifacts.

import { sendCommand, sendRequest } from "../core/api.js";
import { findPlugin, getPluginName } from "../core/catalog.js";
import { h } from "../core/dom.js";
import { formatBytes, formatTime } from "../core/format.js";
import { getLocalizedText, t } from "../core/i18n.js";
import { buildHref } from "../core/router.js";
import { renderButton, renderCopyButton, renderExternalLink, renderIconButton } from "../ui/controls.js";
import { renderIcon } from "../ui/icons.js";
import { renderBadge, renderCodeBlock, renderErrorText, renderProgressBar, renderRow } from "../ui/layout.js";
import { openDialog, showToast } from "../ui/overlays.js";
import { openPreview } from "./files.js";

/** @import { Child } from "../core/dom.js" */
/** @import { Artifact, Resource, Task } from "../types.js" */
/** @import { IconName } from "../ui/icons.js" */
/** @import { Status } from "../ui/layout.js" */

/** @type {Record<string, IconName | undefined>} */
const ICONS = { video: "video", audio: "audio", image: "image", document: "document", collection: "folder" };
const MEDIA_TYPES = ["video", "audio", "image"];
const DOCUMENT_FORMAT = /^(text\/(?!html)|application\/(pdf|json))|\+json| \.(pdf|txt|md|csv|json)$/i;
const SMALL_BUTTON = { class: "small" };

/** @type {Record<Task["state"], Status>} */
const TASK_STATES = {
  pending: [t("Queued"), "neutral"],
  resolving: [t("Resolving"), "info"],
  downloading: [t("Downloading"), "info"],
  processing: [t("Processing"), "info"],
  pausing: [t("Pausing"), "warning"],
  paused: [t("Paused"), "warning"],
  completed: [t("Completed"), "success"],
  failed: [t("Failed"), "error"],
  cancelled: [t("Cancelled"), "neutral"],
  interrupted: [t("Interrupted"), "warning"],
};

/** @type {Record<Artifact["status"], Status>} */
const ARTIFACT_STATES = {
  available: [t("Available"), "success"],
  pending: [t("Pending"), "info"],
  expired: [t("Expired"), "neutral"],
  unavailable: [t("Unavailable"), "neutral"],
};

/** @param {Resource} resource */
function getResourceTitle({ title, tracks }) {
  return title || tracks?.[0]?.url?.split(/[?#]/)[0].split("/").at(-1) || t("Untitled");
}

/** @param {Task} task */
function isTaskActive({ state }) {
  return ["pending", "resolving", "downloading", "processing", "pausing"].includes(state);
}

/**
 * @param {Resource} resource
 * @param {{ before?: Child, after?: Child, below?: Child }} [extras] Additional buttons and content.
 */
export function renderResourceRow(resource, { before, after, below } = {}) {
  const { id, tracks = [], capabilities, source, state, lifecycle } = resource;
  const size = tracks.reduce((totalSize, track) => totalSize + (track.size ?? 0), 0);
  const kind = findPlugin(source.pluginId)?.resourceKinds.find((candidate) => candidate.id === resource.kind);
  const hasFiles = state === "ready" && (tracks.length > 0 || resource.primaryType === "collection");
  const url = tracks[0]?.url;
  const startDownload = async () => {
    await sendCommand("create_download", { resourceId: id });
    showToast(t("The download has started."), h("a", { href: buildHref(["downloads"]) }, t("Show")));
  };
  return renderRow(
    {
      key: id,
      icon: ICONS[resource.primaryType] ?? "file",
      title: getResourceTitle(resource),
      details: [
        kind && getLocalizedText(kind).name,
        size > 0 && formatBytes(size),
        tracks[0]?.quality,
        getPluginName(source.pluginId),
        source.domain && renderExternalLink(source.pageUrl ?? "", source.domain),
        formatTime(lifecycle.updatedAt),
      ],
      below,
    },
    state === "partial" && renderBadge(t("Incomplete"), "warning"),
    lifecycle.availability === "needsRefresh" && renderBadge(t("Link expired"), "warning"),
    before,
    hasFiles && renderPreviewButton(resource, { resourceId: id }),
    hasFiles &&
      (capabilities?.includes("download") ?? true) &&
      renderButton(t("Download"), startDownload, SMALL_BUTTON),
    url && capabilities?.includes("copy") && renderCopyButton(url, t("Copy its URL")),
    url?.startsWith("http") &&
      capabilities?.includes("open") &&
      renderExternalLink(url, renderIcon("external"), {
        class: "button ghost square",
        "aria-label": t("Open its URL"),
      }),
    after,
  );
}

/** @param {Task} task */
export function renderDownloadRow(task) {
  const { id, state, resource, downloaded = 0, total = 0, outputPath, recording, error } = task;
  const isCompleted = state === "completed";
  const isResumable = state === "paused" || state === "interrupted";
  const progressText = total
    ? t("{range} of {total}", { range: formatBytes(downloaded), total: formatBytes(total) })
    : formatBytes(downloaded);
  const fraction = total ? downloaded / total : undefined;
  return renderRow(
    {
      key: id,
      icon: ICONS[resource.primaryType] ?? "file",
      title: getResourceTitle(resource),
      details: [
        isCompleted ? formatBytes(task.size ?? downloaded) : downloaded > 0 && progressText,
        formatTime(task.createdAt),
        outputPath,
      ],
      below: [
        renderChecksum(task.sha256),
        task.items?.map(({ sha256, outputPath }) => renderChecksum(sha256, outputPath?.split("/").at(-1))),
        (isTaskActive(task) || (isResumable && total > 0)) &&
          renderProgressBar(getResourceTitle(resource), fraction),
        error &&
          state === "failed" &&
          h("div.note.error", {}, renderErrorText({ code: task.errorCode ?? "", message: error })),
      ],
    },
    recording && isTaskActive(task)
      ? renderBadge(t("Recording"), "info")
      : renderBadge(...TASK_STATES[state]),
    isTaskActive(task) &&
      !recording &&
      renderButton(t("Pause"), () => sendCommand("pause_download", { id }), SMALL_BUTTON),
    isResumable && renderButton(t("Resume"), () => sendCommand("resume_download", { id }), SMALL_BUTTON),
    (state === "failed" || state === "cancelled") &&
      renderButton(t("Retry"), () => sendCommand("retry_download", { id }), SMALL_BUTTON),
    (isTaskActive(task) || isResumable) &&
      renderButton(
        recording ? t("Stop and keep") : t("Cancel"),
        () => sendCommand("cancel_download", { id }),
        SMALL_BUTTON,
      ),
    isCompleted && !task.items && renderPreviewButton(resource, { downloadId: id }),
    outputPath && renderCopyButton(outputPath, t("Copy its path")),
    !isTaskActive(task) &&
      !isResumable &&
      renderIconButton("trash", t("Remove from the list"), () => sendCommand("remove_download", { id })),
  );
}

/**
 * @param {string | undefined} sha256
 * @param {string} [fileName]
 */
function renderChecksum(sha256, fileName) {
  return (
    sha256 && h("p.identifiers", {}, fileName && `${fileName} · `, "SHA-256 ", h("span.checksum", {}, sha256))
  );
}

/** @param {Artifact} artifact */
export function renderArtifactRow({ artifactId, mime, size, status, output, sha256 }) {
  const isText = /^text\/|^application\/json|\+json/.test(mime);
  const title = output?.split("/").at(-1) ?? t("Captured file");
  return renderRow(
    {
      key: artifactId,
      icon: isText ? "document" : "file",
      title,
      details: [t("Artifact"), mime, size > 0 && formatBytes(size)],
      below: renderChecksum(sha256),
    },
    renderBadge(...ARTIFACT_STATES[status]),
    isText &&
      status === "available" &&
      renderButton(t("Read"), () => openTextArtifact(artifactId, title), SMALL_BUTTON),
    renderCopyButton(artifactId, t("Copy its ID")),
  );
}

/**
 * @param {Resource} resource
 * @param {Parameters<typeof openPreview>[1]} source
 */
function renderPreviewButton(resource, source) {
  const { preview, primaryType, tracks = [] } = resource;
  const formats = tracks.map(({ mime, extension }) => `${mime} ${extension}`);
  const isDocument =
    ["text", "pdf"].includes(preview?.renderer ?? "") || formats.some((format) => DOCUMENT_FORMAT.test(format));
  // The host does not preview SVG as an image, because it can contain scripts.
  const isMedia =
    [primaryType, preview?.renderer].some((type) => MEDIA_TYPES.includes(type ?? "")) &&
    !formats.some((format) => /svg/i.test(format));
  if (!isDocument && !isMedia) return null;
  return renderButton(t("Preview"), () => openPreview(getResourceTitle(resource), source), SMALL_BUTTON);
}

/**
 * @param {string} id
 * @param {string} title
 */
async function openTextArtifact(id, title) {
  let text = "";
  for (let part = { text, nextOffset: 0, truncated: true }; part.truncated; text += part.text) {
    part = await sendRequest("read_text_artifact", { id, offset: part.nextOffset });
  }
  openDialog({ title, class: "wide", renderContent: () => renderCodeBlock(text, { class: "unbounded" }) });
}
