// The hooks that a page plugin's `entry` may define, as global functions. Each call runs in a fresh engine
// that has the language's built-ins and nothing else. Put `@type {HostActors.OnPageMessage}` above one.

declare namespace HostActors {
  type OnPageMessage = (message: any, context: PageContext, api: Api) => PageReply | null | undefined;
  type OnObservation = (observation: Observation, api: Api) => Observed | null | void;
  /** Null asks for the default plan. */
  type CreateDownloadPlan = (request: ResourceRequest, api: BasicApi) => Plan | null;
  /** Null means that the resource cannot be refreshed. */
  type RefreshResource = (request: ResourceRequest, api: BasicApi) => Refreshed | null;

  type Settings = Record<string, any>;

  /** What `onPageMessage` gets from the host when a handler has succeeded. */
  interface OperationResult {
    type: "operation-result";
    operationId: string;
    executionId: string;
    data: any;
  }

  interface PageContext {
    pageSessionId: string;
    scriptId: string;
    pageUrl: string;
    origin: string;
    settings?: Settings;
  }

  interface PageReply {
    ok: boolean;
    /** For an operation's result, leaving it out keeps the page's data. */
    data?: unknown;
    error?: string;
    resources?: Resource[];
    /** Starts downloading the 1 to 4 resources. Needs `enqueue-download`. */
    autoDownload?: boolean;
    diagnostics?: string[];
  }

  /** Names are in Canonical-Case. */
  type HttpHeaders = Record<string, string[]>;

  interface Body {
    /** Text, decompressed. Only with the capability to read it. */
    body?: string;
    /** The body was cut at `permissions.bodyLimit`. */
    truncated?: boolean;
  }

  interface Observation {
    stage: "request" | "response";
    request: Body & { method: string; url: string; host: string; path: string; headers: HttpHeaders };
    response?: Body & { statusCode: number; headers: HttpHeaders; contentType: string };
    settings?: Settings;
  }

  interface Patch {
    statusCode?: number;
    headers?: Record<string, string>;
    body?: string;
  }

  interface Observed {
    /** `stop` hides this traffic from plugins of lower priority. */
    decision?: "continue" | "stop";
    handled?: boolean;
    resources?: Resource[];
    /** Changes the response. Needs `modify-response`. */
    patch?: Patch;
    /** Answers the request without the server. Needs `intercept-request`. */
    syntheticResponse?: Patch;
    /** Saves the response's bytes at their range. Needs `capture-response-body`. */
    captures?: { key: string; mode?: "range-file" }[];
    diagnostics?: string[];
  }

  interface BasicApi {
    readonly pluginVersion: string;
    /** Shown by `plugin dev`, and kept for the console if the setting `enableLog` is true. */
    log(text: unknown): void;
  }

  interface Api extends BasicApi {
    /** Publishes a copy of `resource`, after those that the hook returns. */
    emit(resource: Resource): void;
    upsert(resource: Resource): void;
    readonly correlate: {
      register(reference: Reference & { aliases: string[] }): void;
      find(alias: string): Reference[] | null;
    };
    /** With `capture-response-body`. */
    readonly capture?: {
      save(data: string | ArrayBuffer | Uint8Array | Uint8ClampedArray): { captureKey: string; size: number };
    };
    /** With `page-bridge`. */
    readonly page?: {
      send(pageSessionId: string, message: unknown): boolean;
      broadcast(filter: PageFilter, message: unknown): number;
      sessions(filter?: PageFilter): PageContext[];
    };
  }

  interface Reference {
    groupKey: string;
    trackId: string;
    role?: string;
  }

  /** `pageUrl` and `host` are patterns. */
  interface PageFilter {
    pageSessionId?: string;
    scriptId?: string;
    pageUrl?: string;
    host?: string;
  }

  interface Resource {
    /** Such as `media.video`, `document.pdf` or `media.collection`. */
    kind: string;
    /** Resources with the same key merge into one. */
    groupKey?: string;
    parentGroupKey?: string;
    dedupeKey?: string;
    primaryType?: "video" | "audio" | "image" | "document" | "archive" | "collection" | "other";
    traits?: string[];
    title?: string;
    coverUrl?: string;
    tracks?: Track[];
    /** The roles that must have a URL or a capture before it can be downloaded. */
    requiredTracks?: string[];
    /** Of `download`, `preview`, `open` and `copy`. */
    capabilities?: string[];
    preview?: { renderer: string; mode?: string; mime?: string; codecs?: string; trackId?: string; audioTrackId?: string };
    metadata?: Record<string, any>;
    actions?: { id: string; label?: string; data?: Record<string, any> }[];
    technical?: { mime?: string; container?: string; codecs?: string; duration?: number };
    lifecycle?: { expiresAt?: number };
    source?: { pageUrl?: string; domain?: string };
  }

  type Executor = "http-file" | "capture-file" | "hls" | "ffmpeg-hls";

  interface Track {
    id: string;
    role?: string;
    executor?: Executor;
    url?: string;
    captureKey?: string;
    mime?: string;
    extension?: string;
    size?: number;
    quality?: string;
    width?: number;
    height?: number;
    bitrate?: number;
    codecs?: string;
    headers?: Record<string, string>;
    /** Names of headers that must stay off the disk. */
    nonPersistentHeaders?: string[];
    processors?: Processor[];
  }

  interface Processor {
    type: "xor-prefix" | "plugin-wasm";
    options: Record<string, unknown>;
  }

  interface ResourceRequest {
    resource: Resource;
    /** `selectedTrackIds` is set for a preview: its `trackId`, then its `audioTrackId`. */
    options: { settings?: Settings; selectedTrackIds?: string[] };
  }

  interface Plan {
    inputs: (Pick<Track, "id" | "url" | "captureKey" | "headers" | "extension" | "processors"> & {
      executor: Executor;
      options?: Record<string, unknown>;
    })[];
    pipeline?: { id: string; executor: string; inputs: string[]; options?: Record<string, unknown> }[];
    output: { input?: string; extension?: string; mime?: string; processors?: Processor[] };
  }

  interface Refreshed {
    status?: "refreshed" | "authenticationRequired" | "recaptureRequired";
    resource?: Resource;
    message?: string;
  }
}
