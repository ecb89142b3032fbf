import { showSavedFile, uploadFile } from "../components/files.js";
import { openOperationDialog } from "../components/operation-view.js";
import { renderDownloadRow, renderResourceRow } from "../components/resources.js";
import { HostError, sendCommand } from "../core/api.js";
import { findPlugin } from "../core/catalog.js";
import { h } from "../core/dom.js";
import { getLocalizedText, t } from "../core/i18n.js";
import { watchQuery } from "../core/queries.js";
import { scheduleRender } from "../core/renderer.js";
import { buildHref, getOffset, updateQuery } from "../core/router.js";
import { renderButton, renderIconButton, renderPager, renderRangePager } from "../ui/controls.js";
import {
  renderDisclosure,
  renderEmptyState,
  renderPage,
  renderProgressBar,
  renderQueryResult,
  renderRows,
} from "../ui/layout.js";
import { openFormDialog } from "../ui/overlays.js";

/** @import { Child } from "../core/dom.js" */
/** @import { Route } from "../core/router.js" */
/** @import { Action, Resource } from "../types.js" */

const PAGE_SIZE = 50;

/** @param {Route} route */
export function renderResourcesView({ query }) {
  const offset = getOffset(query);
  const emptyState = renderEmptyState(
    "resources",
    t("No resources yet"),
    t("Files and media that plugins find or resolve are listed here."),
  );
  return renderPage(
    { title: t("Resources"), subtitle: t("What plugins have found, newest first.") },
    renderQueryResult(
      watchQuery("list_resources", { offset, limit: PAGE_SIZE }, { cacheKey: "resources" }),
      ({ items, total }) =>
        h(
          "div.card",
          {},
          renderRows(items.map(renderResourceWithActions), emptyState),
          renderRangePager({ offset, size: PAGE_SIZE, total }, (nextOffset) =>
            updateQuery({ offset: nextOffset }),
          ),
        ),
    ),
  );
}

/** @param {Route} route */
export function renderDownloadsView({ query }) {
  const offset = getOffset(query);
  const directory = watchQuery("get_download_folder").data?.folder;
  const resourcesLink = h("a.button", { href: buildHref(["resources"]) }, t("Resources"));
  const emptyState = renderEmptyState(
    "download",
    t("No downloads yet"),
    t("Download a resource to see its progress here."),
    resourcesLink,
  );
  return renderPage(
    { title: t("Downloads"), subtitle: directory && t("Saved in {directory}", { directory }) },
    // One extra row is requested to detect whether there is a next page.
    renderQueryResult(
      watchQuery("list_downloads", { offset, limit: PAGE_SIZE + 1 }, { cacheKey: "downloads" }),
      (tasks) =>
        h(
          "div.card",
          {},
          renderRows(tasks.slice(0, PAGE_SIZE).map(renderDownloadRow), emptyState),
          renderPager(
            t("Page {number}", { number: Math.floor(offset / PAGE_SIZE) + 1 }),
            offset > 0 && (() => updateQuery({ offset: Math.max(offset - PAGE_SIZE, 0) })),
            tasks.length > PAGE_SIZE && (() => updateQuery({ offset: offset + PAGE_SIZE })),
          ),
        ),
    ),
  );
}

/**
 * @param {Resource} resource
 * @returns {Child}
 */
function renderResourceWithActions(resource) {
  const { id: resourceId, source, actions = [], children = [] } = resource;
  const declaredActions = new Map(Object.entries(findPlugin(source.pluginId)?.actions ?? {}));
  const buttons = actions.map(({ id: actionId, label }) => {
    const action = declaredActions.get(actionId);
    if (!action) return null;
    const name = getLocalizedText(action).name || label || actionId;
    const ids = { resourceId, actionId };
    const runAction = () =>
      action.operation
        ? openOperationDialog({ pluginId: source.pluginId, operationId: action.operation, action: ids })
        : openProcessFileDialog(name, action, ids);
    return renderButton(h("span.ellipsis", {}, name), runAction, {
      class: "small",
      key: actionId,
      title: name,
    });
  });
  const removeResource = async () => {
    if (await sendCommand("remove_resources", { ids: [resourceId] })) return;
    throw new HostError("in_use", t("The resource has an unfinished download. Cancel the download first."));
  };
  const childCount = children.length;
  return renderResourceRow(resource, {
    before: buttons,
    after: renderIconButton("trash", t("Remove from the list"), removeResource),
    below:
      childCount > 0 &&
      renderDisclosure(resourceId, t("Items: {count}", { count: childCount }), () =>
        renderRows(children.map(renderResourceWithActions)),
      ),
  });
}

/**
 * @param {string} title
 * @param {Action} action
 * @param {{ resourceId: string, actionId: string }} ids
 */
function openProcessFileDialog(title, { inputExtensions = [] }, ids) {
  /** @type {{ file?: File, isBusy?: boolean, fraction?: number }} */
  const state = {};

  // With one ID for the dialog, a repeat after a lost response is an identical request, which is blocked.
  const uploadId = crypto.randomUUID();

  /** @param {File} file */
  async function processFile(file) {
    await uploadFile(file, uploadId, (fraction) => {
      state.fraction = fraction < 1 ? fraction : undefined;
      scheduleRender();
    });
    return sendCommand("process_file", { ...ids, uploadId, path: file.name });
  }

  openFormDialog({
    title,
    submitLabel: t("Process"),
    renderContent: () => [
      h("p.muted", {}, t("The plugin processes a copy, and saves the output to the download directory.")),
      h("input", {
        type: "file",
        "aria-label": t("File"),
        accept: inputExtensions.join(),
        onchange: (event) => (state.file = event.target.files[0]),
      }),
      state.isBusy && renderProgressBar(t("Progress"), state.fraction),
    ],
    async onSubmit() {
      if (!state.file?.size) throw new HostError("no_file", t("Choose a file that is not empty."));
      state.isBusy = true;
      const { outputPath } = await processFile(state.file).finally(() => (state.isBusy = false));
      showSavedFile(title, outputPath);
    },
  });
}
