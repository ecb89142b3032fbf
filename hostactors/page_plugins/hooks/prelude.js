// Runs first in every engine. Hides the host's `requestHost` from the plugin, and defines `invoke`.

(() => {
  const scope = /** @type {Record<string, any>} */ (globalThis);
  /** @type {(request: string) => string} */
  const requestHost = scope.requestHost;
  // The plugin API provides only ECMAScript built-ins, so that plugins are portable between hosts.
  for (const name of ["requestHost", "atob", "btoa", "performance", "queueMicrotask", "DOMException"]) {
    delete scope[name];
  }
  const { parse, stringify } = JSON;
  const { create, defineProperties, getOwnPropertyDescriptors, setPrototypeOf } = Object;

  /** @param {string} type @param {object} fields */
  function callHost(type, fields) {
    const { value, error } = parse(requestHost(stringify({ type, ...fields })));
    if (!error) return value;
    // Drop this file's two stack frames, which would be attributed to the plugin.
    const apiError = new Error(error);
    apiError.stack = apiError.stack?.split("\n").slice(2).join("\n");
    throw apiError;
  }

  /** @param {unknown} data */
  function saveCapture(data) {
    if (typeof data === "string") return callHost("save", { text: data });
    if (data instanceof ArrayBuffer || data instanceof Uint8Array || data instanceof Uint8ClampedArray) {
      const bytes = /** @type {any} */ (new Uint8Array(data));
      return callHost("save", { data: bytes.toBase64() });
    }
    throw new TypeError("api.capture.save takes a string, an ArrayBuffer or a Uint8Array");
  }

  /**
   * @param {{version: string, logs: boolean, publishes: boolean, captures: boolean, pages: boolean}} grants
   * @param {unknown[]} emitted
   */
  function makeApi(grants, emitted) {
    /** @type {Record<string, unknown>} */
    const api = {
      pluginVersion: grants.version,
      log: (/** @type {unknown} */ text) => void (grants.logs && callHost("log", { text: String(text) })),
    };
    if (!grants.publishes) return api;
    api.emit = api.upsert = (/** @type {unknown} */ resource) => {
      emitted.push(parse(stringify(resource) ?? "null"));
    };
    api.correlate = {
      register: (/** @type {unknown} */ reference) => void callHost("register", { reference }),
      find: (/** @type {unknown} */ alias) => callHost("find", { alias: String(alias) }),
    };
    if (grants.captures) api.capture = { save: saveCapture };
    if (grants.pages) {
      api.page = {
        /** @param {unknown} id @param {unknown} message */
        send: (id, message) => callHost("send", { id: String(id), message }),
        /** @param {unknown} filter @param {unknown} message */
        broadcast: (filter, message) => callHost("broadcast", { filter: filter ?? {}, message }),
        /** @param {unknown} filter */
        sessions: (filter) => callHost("sessions", { filter: filter ?? {} }),
      };
    }
    return api;
  }

  /** @type {unknown} The result proxy while it is unparsed, and therefore equal to the host's copy. */
  let unparsedResult;

  /**
   * Return a proxy that parses `json` on first access. Parsing and serializing a large result takes longer
   * than the rest of a hook, and many hooks return the result unchanged.
   * @param {string} json
   */
  function parseLazily(json) {
    if (json[0] !== "{") return parse(json);
    const target = {};
    // The first trap lookup populates the target. No trap is found, so every operation reaches the target.
    const populateTarget = () => {
      unparsedResult = undefined;
      setPrototypeOf(traps, null);
      defineProperties(target, getOwnPropertyDescriptors(parse(json)));
    };
    const traps = create(new Proxy({}, { get: populateTarget }));
    return (unparsedResult = new Proxy(target, traps));
  }

  /** @param {Function} hook @param {string} request @param {string} result JSON for the message's `data`. */
  scope.invoke = function invokeHook(hook, request, result) {
    const [grants, ...args] = parse(request);
    if (result) args[0].data = parseLazily(result);
    /** @type {unknown[]} */
    const emitted = [];
    let value = hook(...args, makeApi(grants, emitted));
    if (value instanceof Promise) {
      throw new TypeError("A hook cannot be async. Move asynchronous work to the page script.");
    }
    if (unparsedResult && value?.data === unparsedResult && !value.toJSON) value = { ...value, data: null };
    return stringify({ value, emitted });
  };
})();
