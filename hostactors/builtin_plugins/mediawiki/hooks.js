// Wikimedia's User-Agent policy forbids automated clients to copy a browser's User-Agent.
const USER_AGENT = "hostactors-mediawiki/1.0 (file downloader, operated by an individual user)";
// Wikimedia's robot policy allows two concurrent connections to upload.wikimedia.org.
const CONNECTIONS_MAX = 2;

/**
 * Publishes the files that `resolve` has found. Every other result passes through.
 * @type {HostActors.OnPageMessage}
 */
function onPageMessage({ type, operationId, data }) {
  if (type !== "operation-result") return { ok: false };
  if (operationId !== "resolve") return { ok: true };

  const resources = data.items.map((/** @type {any} */ { name, extension, mime, size, url }) => ({
    groupKey: `file:${url.slice(-500)}`,
    kind: `file.${mime === "application/pdf" ? "pdf" : mime.split("/")[0]}`,
    title: name,
    capabilities: ["download", "open", "copy"],
    source: { pageUrl: data.pageUrl },
    tracks: [{ id: "original", url, mime, size, extension, headers: { "User-Agent": USER_AGENT } }],
  }));
  return { ok: true, resources, autoDownload: data.download && resources.length > 0 };
}

/** @type {HostActors.CreateDownloadPlan} */
function createDownloadPlan({ resource }) {
  const { id, url, extension, mime } = resource.tracks?.[0] ?? { id: "original" };
  const headers = { "User-Agent": USER_AGENT };
  const options = { maxConnections: CONNECTIONS_MAX };
  return { inputs: [{ id, executor: "http-file", url, extension, headers, options }], output: { mime } };
}
