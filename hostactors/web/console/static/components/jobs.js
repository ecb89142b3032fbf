// Media jobs: background work that a session plugin's tool submits, such as a video download.

import { sendCommand } from "../core/api.js";
import { h } from "../core/dom.js";
import { formatBytes, formatTime } from "../core/format.js";
import { t } from "../core/i18n.js";
import { watchQuery } from "../core/queries.js";
import { updateQuery } from "../core/router.js";
import {
  renderButton,
  renderExternalLink,
  renderRangePager,
  renderSegmentedControl,
} from "../ui/controls.js";
import {
  renderBadge,
  renderCard,
  renderEmptyState,
  renderErrorText,
  renderProgressBar,
  renderQueryResult,
  renderRow,
  renderRows,
} from "../ui/layout.js";
import { openFormDialog } from "../ui/overlays.js";
import { showSavedFile } from "./files.js";

/** @import { Job } from "../types.js" */
/** @import { Status } from "../ui/layout.js" */

const PAGE_SIZE = 25;

/** @type {Record<Job["status"], Status>} */
const STATUSES = {
  queued: [t("Queued"), "neutral"],
  downloading: [t("Downloading"), "info"],
  merging: [t("Merging"), "info"],
  sending: [t("Sending"), "info"],
  converting: [t("Converting"), "info"],
  transcribing: [t("Transcribing"), "info"],
  completed: [t("Completed"), "success"],
  failed: [t("Failed"), "error"],
  cancelled: [t("Cancelled"), "neutral"],
  delivery_unknown: [t("Delivery unknown"), "warning"],
};

/** @param {number} offset */
export function renderJobsCard(offset) {
  const emptyState = renderEmptyState(
    "video",
    t("No jobs yet"),
    t("Video downloads and transcriptions that a Bot starts show here."),
  );
  return renderCard(
    { title: t("Jobs") },
    renderQueryResult(
      watchQuery("list_jobs", { offset, limit: PAGE_SIZE }, { cacheKey: "jobs" }),
      ({ items, total }) => [
        renderRows(items.map(renderJobRow), emptyState),
        renderRangePager({ offset, size: PAGE_SIZE, total }, (nextOffset) =>
          updateQuery({ offset: nextOffset }),
        ),
      ],
    ),
  );
}

/** @param {Job} job */
export function isJobActive({ canCancel, status }) {
  return canCancel || status === "sending";
}

/** @param {Job} job */
export function renderJobRow(job) {
  const { id, title, error, message } = job;
  const isVideo = job.kind === "video";
  const saveCopy = async () => showSavedFile(title, (await sendCommand("save_job_file", { id })).path);
  return renderRow(
    {
      key: id,
      icon: isVideo ? "video" : "document",
      title: renderExternalLink(job.sourceUrl, title),
      details: [
        isVideo ? t("Video") : t("Transcription"),
        job.bot,
        job.bytes && formatBytes(job.bytes),
        formatTime(job.createdAt),
      ],
      below: [
        isJobActive(job) && renderProgressBar(title, job.progress ? job.progress / 100 : undefined),
        message && h("div.note", {}, renderErrorText({ code: error ?? job.status, message })),
      ],
    },
    renderBadge(...STATUSES[job.status]),
    job.canCancel && renderButton(t("Cancel"), () => sendCommand("cancel_job", { id }), { class: "small" }),
    job.canSave &&
      renderButton(
        isVideo ? t("Save a copy") : t("Export…"),
        isVideo ? saveCopy : () => openExportDialog(job),
        {
          class: "small",
        },
      ),
  );
}

/** @param {Job} job */
function openExportDialog({ id, title }) {
  const state = { format: "srt" };
  openFormDialog({
    title: t("Export this transcript?"),
    submitLabel: t("Export"),
    renderContent: () => [
      h(
        "p",
        {},
        t("The subtitle file is written to the download directory, and is retained after the job expires."),
      ),
      h(
        "div",
        {},
        renderSegmentedControl(
          t("Format"),
          [
            ["srt", "SRT"],
            ["vtt", "VTT"],
          ],
          state.format,
          (format) => (state.format = format),
        ),
      ),
    ],
    onSubmit: async () =>
      showSavedFile(title, (await sendCommand("save_job_file", { id, ...state, confirmed: true })).path),
  });
}
