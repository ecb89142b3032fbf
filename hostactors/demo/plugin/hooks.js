// Hooks run in the host, isolated from the site: synchronously, with no network and no DOM.

/**
 * Receives each result before the caller does, and may publish resources with it.
 * @type {HostActors.OnPageMessage}
 */
function onPageMessage({ type, operationId, data }) {
  if (type !== "operation-result") return { ok: false };
  if (operationId !== "resolve") return { ok: true };

  const chart = {
    // Resolving the same moon again updates this resource instead of adding another.
    groupKey: `chart:${data.id}`,
    kind: "media.image",
    title: data.title,
    capabilities: ["download"],
    tracks: [{ id: "chart", url: data.url, mime: "image/svg+xml", extension: ".svg" }],
  };
  return { ok: true, resources: [chart], autoDownload: true };
}
