// Live queries. The host has a version counter for each topic, and one long-poll request returns when a
// counter changes. A query is refetched only if the current view uses it and one of its topics has changed.

import { connection, requireHostError, sendRequest } from "./api.js";
import { deferRender, getViewState, scheduleRender } from "./renderer.js";

/** @import { HostError } from "./api.js" */
/** @import { CommandResults, Topic } from "../types.js" */

/** The long poll's debounce interval, which backs off from `min` to `max` under continuous changes. */
const DEBOUNCE_MS = { min: 60, max: 2000 };
const RECONNECT_INTERVAL_MS = 2000;
/** The ratio of a query's throttle delay to its last duration. `THROTTLE_MS_MAX` caps the delay. */
const THROTTLE_FACTOR = 200;
const THROTTLE_MS_MAX = 20_000;

/**
 * The topics that invalidate each query.
 * @satisfies {Partial<Record<keyof CommandResults, Topic[]>>}
 */
const QUERY_TOPICS = {
  find_plugin_execution: ["executions"],
  get_artifact: ["executions", "downloads"],
  get_automation: ["settings"],
  get_bot_plugin: ["bots", "plugins"],
  get_call_statistics: ["executions"],
  get_download: ["downloads"],
  get_download_folder: ["settings"],
  get_page_obstacles: ["pages", "plugins"],
  get_plugin: ["plugins"],
  get_plugin_batch: ["executions"],
  get_plugin_directory: ["plugins"],
  get_plugin_execution: ["executions"],
  get_plugin_operation: ["plugins", "settings"],
  get_plugin_output: ["bots", "executions"],
  get_raw_error: ["executions"],
  get_resource: ["resources"],
  get_retention: ["settings", "executions"],
  get_status: ["executions"],
  list_active_downloads: ["downloads"],
  list_approvals: ["executions"],
  list_bot_plugins: ["bots", "plugins"],
  list_bot_tools: ["bots", "plugins"],
  list_bots: ["bots"],
  list_downloads: ["downloads"],
  list_jobs: ["jobs"],
  list_page_sessions: ["pages", "executions"],
  list_plugin_executions: ["executions"],
  list_plugins: ["plugins"],
  list_resources: ["resources"],
  list_unfinished_executions: ["executions"],
  read_plugin_journal: ["executions"],
  route_status: ["pages"],
  search_history_ids: ["executions"],
};

/** @type {Partial<Record<Topic, number>>} */
let topicVersions = {};
/** The reconnection count. Each query's version includes it, because a restart resets topic versions. */
let reconnectCount = 0;
let isReconnecting = false;
/** @type {Set<Promise<unknown>>} */
const pendingRequests = new Set();

/**
 * @template T
 * @typedef {{ data?: T, error?: HostError }} QueryResult Has neither property until the first response.
 */

/**
 * Returns the cached result of a query, and refetches it if it is stale. Call it in every render that uses it.
 * @template {keyof typeof QUERY_TOPICS} Name
 * @param {Name} command
 * @param {object} [args]
 * @param {{ cacheKey?: string, isExpensive?: boolean }} [options] With a `cacheKey`, the result for the
 *   previous `args` is returned until the new one arrives.
 * @returns {QueryResult<CommandResults[Name]>}
 */
export function watchQuery(command, args = {}, { cacheKey, isExpensive = false } = {}) {
  const encodedArgs = JSON.stringify(args);
  const query = getViewState(`${command} ${cacheKey ?? encodedArgs}`, () => ({
    result: /** @type {QueryResult<CommandResults[Name]>} */ ({}),
    encodedArgs: "",
    version: "",
    isPending: false,
    isThrottled: false,
  }));
  const version = [reconnectCount, ...QUERY_TOPICS[command].map((topic) => topicVersions[topic])].join();

  async function fetchResult() {
    const startTime = performance.now();
    Object.assign(query, { encodedArgs, version, isPending: true });
    const request = sendRequest(command, args);
    pendingRequests.add(request);
    try {
      query.result = { data: await request };
    } catch (error) {
      if (connection.state === "connected") query.result = { error: requireHostError(error) };
    }
    pendingRequests.delete(request);
    Object.assign(query, { isPending: false, isThrottled: isExpensive });
    scheduleRender();
    if (!isExpensive) return;
    await waitMilliseconds(Math.min(THROTTLE_FACTOR * (performance.now() - startTime), THROTTLE_MS_MAX));
    query.isThrottled = false;
    scheduleRender();
  }

  const isStale = query.encodedArgs !== encodedArgs || (query.version !== version && !query.isThrottled);
  if (isStale && !query.isPending) fetchResult();
  if (query.isPending && !("data" in query.result || query.result.error)) deferRender();
  return query.result;
}

/** Fetches the topic versions without waiting for the long poll, for example after a user action. */
export async function refreshVersions() {
  if (connection.state !== "locked")
    await sendRequest("wait_for_changes").then(setVersions, requireHostError);
}

/** Resolves when every query of the current view has an up-to-date result. */
export async function waitForQueries() {
  await refreshVersions();
  // Rendering starts the queries. One that was already pending is refetched in the second round.
  for (let iteration = 0; iteration < 2; iteration++) {
    await waitMilliseconds(0);
    await Promise.allSettled(pendingRequests);
  }
}

/**
 * Starts the long poll. Browsers allow six connections to a host, so only the tab that holds a Web Lock polls.
 * It broadcasts the versions, or null after a failure, which makes each other tab test its own connection.
 */
export function subscribeToChanges() {
  const channel = new BroadcastChannel("changes");
  channel.onmessage = ({ data }) => (data ? setVersions(data) : refreshVersions());
  navigator.locks.request("changes", async () => {
    for (let pauseMs = DEBOUNCE_MS.min; ;) {
      while (connection.state !== "connected") {
        await new Promise((resolve) => connection.addEventListener("change", resolve, { once: true }));
      }
      const startTime = performance.now();
      try {
        setVersions(await sendRequest("wait_for_changes", { seen: topicVersions, pauseMs }));
        channel.postMessage(topicVersions);
      } catch (error) {
        requireHostError(error);
        channel.postMessage(null);
        await waitMilliseconds(RECONNECT_INTERVAL_MS);
      }
      const hadBacklog = performance.now() - startTime < pauseMs + DEBOUNCE_MS.min;
      pauseMs = hadBacklog ? Math.min(4 * pauseMs, DEBOUNCE_MS.max) : DEBOUNCE_MS.min;
    }
  });
}

/** @param {number} durationMs */
export function waitMilliseconds(durationMs) {
  return new Promise((resolve) => setTimeout(resolve, durationMs));
}

/** @param {typeof topicVersions} versions */
function setVersions(versions) {
  topicVersions = versions;
  scheduleRender();
}

async function pollUntilReconnected() {
  isReconnecting = true;
  while (connection.state === "disconnected") {
    await waitMilliseconds(RECONNECT_INTERVAL_MS);
    await refreshVersions();
  }
  isReconnecting = false;
}

connection.addEventListener("change", () => {
  if (connection.state === "connected") reconnectCount += 1;
  if (connection.state === "disconnected" && !isReconnecting) pollUntilReconnected();
  scheduleRender();
});
