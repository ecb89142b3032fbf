const FILE_TYPES = {
  svg: ["media.image", "image/svg+xml"],
  png: ["media.image", "image/png"],
  mp4: ["media.video", "video/mp4"],
  txt: ["document.text", "text/plain"],
  pdf: ["document.pdf", "application/pdf"],
  bin: ["file.other", "application/octet-stream"],
};

/**
 * Publishes the site's file that a `resolve` call names by its ID, such as `a.png`. Downloads text files.
 * @param {any} message
 */
function onPageMessage({ operationId, data }) {
  if (operationId !== "resolve") return { ok: true };
  const extension = /** @type {keyof typeof FILE_TYPES} */ (data.id.split(".")[1] ?? "txt");
  const [kind, mime] = FILE_TYPES[extension];
  const resource = {
    groupKey: data.id,
    kind,
    title: data.title,
    capabilities: ["download", "preview", "copy", "open"],
    tracks: [
      { id: "file", url: `${data.pageUrl}/${data.id}`, mime, extension: `.${extension}`, quality: data.note },
    ],
    actions: [
      { id: "about", label: `About ${data.note}`, data: { id: data.id } },
      ...(extension === "bin" ? [{ id: "decrypt" }] : []),
    ],
  };
  return { ok: true, resources: [resource], autoDownload: extension === "txt" };
}
