/**
 * Publishes the file that `resolve` describes. Every other result passes through.
 * @type {HostActors.OnPageMessage}
 */
function onPageMessage({ type, operationId, data }) {
  if (type !== "operation-result") return { ok: false };
  if (operationId !== "resolve") return { ok: true };

  const { title, extension, kind, url, pageUrl, download, fileName = "", mime, captureKey } = data;
  const isPlaylist = extension.toLowerCase() === ".m3u8";
  /** @type {Partial<HostActors.Track>} */
  const format = isPlaylist ? { executor: "hls", extension: ".ts" } : { extension, mime };
  // The Referer is for hotlink protection. The host reduces it to the origin on cross-origin requests.
  /** @type {Partial<HostActors.Track>} */
  const location = captureKey
    ? { executor: "capture-file", captureKey }
    : { url, headers: { Referer: pageUrl.split("#")[0] } };
  const resource = {
    groupKey: `url:${hashText(url)}`,
    kind: isPlaylist ? "stream.hls" : `page.${kind}`,
    title,
    capabilities: ["download", "open", "copy"],
    source: { pageUrl },
    metadata: { fileName },
    tracks: [{ id: "file", ...format, ...location }],
  };
  return { ok: true, resources: [resource], autoDownload: download };
}

/**
 * Names the file as the browser would. The resource's title and extension are only guesses from the URL.
 * @type {HostActors.CreateDownloadPlan}
 */
function createDownloadPlan({ resource }) {
  const { id, url, headers, executor, extension = "", mime } = resource.tracks?.[0] ?? { id: "file" };
  if (executor === "hls" || executor === "capture-file") return null;
  const options = {
    useServerFileName: true,
    suggestedFileName: resource.metadata?.fileName ?? "",
    allowHtml: resource.kind === "page.file",
  };
  const needsHtmlExtension = mime === "text/html" && !/^\.html?$/i.test(extension);
  return {
    inputs: [{ id, executor: "http-file", url, headers, options }],
    output: { extension: needsHtmlExtension ? ".html" : "" },
  };
}

/**
 * Returns the 64-bit FNV-1a hash of `text`. A URL may exceed the maximum length of a group key.
 * @param {string} text
 */
function hashText(text) {
  let hash = 0xcbf29ce484222325n;
  for (const character of text) {
    hash = BigInt.asUintN(64, (hash ^ BigInt(character.charCodeAt(0))) * 0x100000001b3n);
  }
  return hash.toString(16);
}
