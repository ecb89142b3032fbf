// Extracts a video's URL from the site's API, and captures the byte ranges that the page requests.

/** @type {HostActors.OnObservation} */
function onObservation({ stage, request, response }, api) {
  if (stage === "request") {
    const body = `made from ${request.body}`;
    return { syntheticResponse: { statusCode: 201, headers: { "Content-Type": "text/plain" }, body } };
  }
  if (request.path === "/api/broken") throw new Error("a bug in the plugin");
  if (request.path === "/api/video") {
    const video = JSON.parse(response?.body ?? "");
    api.correlate.register({ groupKey: video.id, trackId: "v", role: "video", aliases: [video.url] });
    api.emit({ kind: "media.video", groupKey: video.id, title: video.title, requiredTracks: ["video"] });
    return { patch: { body: JSON.stringify({ ...video, ads: [] }), headers: { "X-Patched": "yes" } } };
  }
  const [reference] = api.correlate.find(request.url) ?? [];
  if (!reference) return null;
  api.upsert({
    kind: "media.video",
    groupKey: reference.groupKey,
    capabilities: ["download"],
    tracks: [{ id: reference.trackId, role: reference.role, executor: "capture-file", captureKey: reference.groupKey }],
  });
  return { captures: [{ key: reference.groupKey, mode: "range-file" }] };
}

/** @type {HostActors.OnPageMessage} */
function onPageMessage(message, context, api) {
  if (message.type === "operation-result") return { ok: true, data: { text: message.data.text.toUpperCase() } };
  if (message.publish) return { ok: message.ok, resources: [message.publish], autoDownload: true };
  const recipientCount = api.page?.broadcast({ pageSessionId: context.pageSessionId }, { received: message });
  return { ok: true, data: { recipientCount, origin: context.origin, settings: context.settings } };
}
