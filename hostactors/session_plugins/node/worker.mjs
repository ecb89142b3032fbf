// Runs one plugin for one Bot. The host enforces the contract; this script only forwards calls.
//
// Requests are JSON lines on a dedicated socket, so the plugin's output cannot corrupt them. Each reply is
// the line `ID CODE JSON`, where CODE is `ok` or an error code; `0 log JSON` appends to the plugin's output.
// The ID of the request that created a session or login attempt is its handle, and that request's signal
// aborts when the handle is released.

/** @import { Context, LoginAttempt, Plugin, Session, Tool } from "../plugin.d.mts" */
/** @import { SearchProvider, SearchRequest } from "../plugin.d.mts" */
import { Socket } from "node:net";
import { setImmediate } from "node:timers/promises";
import { inspect } from "node:util";

/** @type {{ fd: number, entry: string, replyBytesMax: number, textCharsMax: number }} */
const options = JSON.parse(process.argv[2]);
const channel = new Socket({ fd: options.fd });

/** @type {Plugin} */
let plugin;
/** @type {Map<number, AbortController>} */
const controllers = new Map();
/** @type {Map<number, { resource: Session | LoginAttempt, tools: Tool[], providers: SearchProvider[] }>} */
const handles = new Map();
/** Creations and disposals that `close` awaits, so that a session created late is still disposed. */
const pendingTasks = new Set();

/** An error whose message comes from this script, not the plugin, and can be returned to the caller. */
class WorkerError extends Error {
  /** @param {string} code */
  constructor(code, message = "") {
    super(message);
    this.code = code;
  }
}

/** @type {(condition: unknown, message: string) => asserts condition} */
function assertValid(condition, message) {
  if (!condition) throw new WorkerError("invalid_plugin", message);
}

/** @param {unknown} hook */
const isOptionalHook = (hook) => hook === undefined || typeof hook === "function";

/** Append `error` to the plugin's output, ordered with the replies. @param {unknown} error */
function logError(error) {
  channel.write(`0 log ${encodeJson(inspect(error).slice(0, options.textCharsMax))}\n`);
}

/** @param {unknown} value @param {(key: string, value: unknown) => unknown} [replacer] */
function encodeJson(value, replacer) {
  let json;
  try {
    json = JSON.stringify(value, replacer);
  } catch (error) {
    logError(error);
  }
  if (json === undefined) throw new WorkerError("invalid_result");
  if (Buffer.byteLength(json) > options.replyBytesMax) throw new WorkerError("result_too_large");
  // Replace lone surrogates, which msgspec rejects. U+FFFD has the same UTF-16 length.
  return json.replace(/\\\\|\\ud[89a-f]../g, (escape) => (escape.length > 2 ? "\\ufffd" : escape));
}

/** Encode the optional properties of a tool's error. @param {any} error Any value; its getters may throw. */
function encodeErrorDetails(error) {
  try {
    const { noEffect, retryAfterSeconds, siteMessage } = error;
    return encodeJson({
      noEffect: noEffect === true,
      retryAfterSeconds: Number.isFinite(retryAfterSeconds) ? retryAfterSeconds : 0,
      siteMessage: typeof siteMessage === "string" ? siteMessage.slice(0, options.textCharsMax) : "",
    });
  } catch {
    return "{}";
  }
}

/** @param {Omit<Context, "signal">} context @param {AbortSignal} signal @returns {Context} */
function makeContext({ actor, configuration }, signal) {
  return Object.freeze({ actor: Object.freeze(actor), configuration: Object.freeze(configuration), signal });
}

/** @template T @param {Promise<T>} task */
async function trackTask(task) {
  pendingTasks.add(task);
  try {
    return await task;
  } finally {
    pendingTasks.delete(task);
  }
}

/** Abort a request, then dispose its session or login attempt, if any. @param {number} id */
async function releaseHandle(id) {
  const entry = handles.get(id);
  controllers.get(id)?.abort();
  controllers.delete(id);
  handles.delete(id);
  try {
    await entry?.resource.dispose?.();
  } catch (error) {
    logError(error);
  }
}

/**
 * Register a session or login attempt under `id`. Dispose it if `signal` has aborted or `describe` throws.
 * @template {Session | LoginAttempt} T
 * @param {number} id @param {AbortSignal} signal @param {T | Promise<T>} creation
 * @param {(resource: T) => string} describe
 */
async function registerHandle(id, signal, creation, describe) {
  const resource = await creation;
  assertValid(typeof resource === "object" && resource !== null, "`createSession` and `startLogin` must return an object");
  assertValid(isOptionalHook(resource.dispose), "`dispose` is not a function");
  handles.set(id, { resource, tools: [], providers: [] });
  try {
    if (signal.aborted) throw new WorkerError("plugin_stopped");
    return describe(resource);
  } catch (error) {
    trackTask(releaseHandle(id));
    throw error;
  }
}

/** @param {number} handle */
function getHandle(handle) {
  const entry = handles.get(handle);
  if (!entry) throw new WorkerError("plugin_stopped");
  return entry;
}

/** @param {number} id @param {Session} session */
function describeSession(id, { tools = [], searchProviders: providers = [] }) {
  assertValid(Array.isArray(tools) && Array.isArray(providers), "`tools` and `searchProviders` must be arrays");
  assertValid(tools.every((tool) => typeof tool?.execute === "function"), "a tool has no `execute`");
  assertValid(providers.every((provider) => typeof provider?.search === "function"), "a provider has no `search`");
  Object.assign(getHandle(id), { tools: [...tools], providers: [...providers] });
  return encodeJson({
    tools: pickProperties(tools, ["name", "description", "inputSchema", "effect", "access"]),
    providers: pickProperties(providers, [
      "id", "scope", "description", "pagination", "allowEmptyQuery", "maxQueryLength", "filters",
    ]),
  });
}

/** Copy `keys` only: a class instance may inherit them, and have other properties that are not JSON.
 * @template T @param {T[]} objects @param {(keyof T)[]} keys */
function pickProperties(objects, keys) {
  return objects.map((object) => Object.fromEntries(keys.map((key) => [key, object[key]])));
}

/** @type {Record<string, (request: any, signal: AbortSignal) => Promise<string>>} */
const operations = {
  async load() {
    const module = await import(options.entry).catch((error) => {
      logError(error);
      throw new WorkerError("import_failed");
    });
    plugin = module.default;
    assertValid(plugin?.apiVersion === 1, "the default export of index.mjs must have `apiVersion: 1`");
    assertValid(typeof plugin.createSession === "function", "the default export must have `createSession`");
    assertValid(isOptionalHook(plugin.check), "`check` is not a function");
    assertValid(isOptionalHook(plugin.startLogin), "`startLogin` is not a function");
    return "null";
  },

  async create({ id, context }, signal) {
    const creation = plugin.createSession(makeContext(context, signal));
    return trackTask(registerHandle(id, signal, creation, (session) => describeSession(id, session)));
  },

  async execute({ handle, index, input }, signal) {
    return encodeJson(await getHandle(handle).tools[index].execute(input, signal), (key, value) => {
      const isLossy = value === Infinity || value === -Infinity || value instanceof Map || value instanceof Set;
      if (isLossy) throw new TypeError(`JSON cannot represent the result's "${key}": ${inspect(value)}`);
      return value;
    });
  },

  /** @param {{ handle: number, index: number, request: SearchRequest }} call */
  async search({ handle, index, request }, signal) {
    const { limit } = request;
    const { status, items, hasMore, truncated } = await getHandle(handle).providers[index].search(request, signal);
    // The host applies the exact limits. This truncation only reduces the size of the reply.
    const pageItems = Array.isArray(items) ? items.slice(0, limit + 1) : items;
    return encodeJson({ status, items: pageItems, hasMore, truncated }, (_key, value) =>
      typeof value === "string" ? value.slice(0, options.textCharsMax) : value,
    );
  },

  async check({ id, context }, signal) {
    if (!plugin.check) return "null";
    try {
      const result = await plugin.check(makeContext(context, signal));
      assertValid(typeof result?.success === "boolean", "`check` must return `{ success: boolean }`");
      return encodeJson(result.success);
    } finally {
      controllers.get(id)?.abort();
    }
  },

  async login({ id }, signal) {
    assertValid(plugin.startLogin, "the manifest has `login`, but index.mjs has no `startLogin`");
    const registration = registerHandle(id, signal, plugin.startLogin(signal), (attempt) => {
      assertValid(typeof attempt.poll === "function", "a login attempt has no `poll`");
      assertValid(typeof attempt.qrUrl === "string", "a login attempt has no `qrUrl`");
      return encodeJson(attempt.qrUrl);
    });
    return trackTask(registration);
  },

  async poll({ handle }, signal) {
    return encodeJson(await /** @type {LoginAttempt} */ (getHandle(handle).resource).poll(signal));
  },

  async dispose({ handle }) {
    await trackTask(releaseHandle(handle));
    return "null";
  },

  // The reply proves that the event loop is not blocked, so wait for exactly one iteration.
  async abort({ target }) {
    trackTask(releaseHandle(target));
    await setImmediate();
    return "null";
  },

  async close() {
    while (pendingTasks.size > 0) await Promise.allSettled(pendingTasks);
    return "null";
  },
};

/** @param {{ id: number, operation: string }} request */
async function handleRequest(request) {
  const { id, operation } = request;
  const controller = new AbortController();
  controllers.set(id, controller);
  try {
    channel.write(`${id} ok ${await operations[operation](request, controller.signal)}\n`);
  } catch (error) {
    if (!(error instanceof WorkerError)) logError(error);
    const { code, message } = error instanceof WorkerError ? error : new WorkerError("plugin_failed");
    const toolThrew = code === "plugin_failed" && (operation === "execute" || operation === "search");
    channel.write(`${id} ${toolThrew ? `tool_threw ${encodeErrorDetails(error)}` : `${code} ${JSON.stringify(message)}`}\n`);
    // A hook that threw may have started work that only its signal can stop.
    if (operation === "create" || operation === "login") controller.abort();
  } finally {
    if (!handles.has(id)) controllers.delete(id);
  }
}

// An aborted request often causes an unhandled rejection, which must not end other sessions.
process.on("unhandledRejection", logError);

// node:readline is unsuitable, because it also splits lines at U+2028.
let partialLine = "";
channel.setEncoding("utf8");
channel.on("data", (chunk) => {
  const lines = (partialLine + chunk).split("\n");
  partialLine = lines.pop() ?? "";
  for (const line of lines) handleRequest(JSON.parse(line));
});
channel.on("close", () => process.exit());
