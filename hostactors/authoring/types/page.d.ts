// What a page script can use. The script is the body of a strict async function in the page's main world.

declare const pageApi: HostActors.PageApi;

declare namespace HostActors {
  interface PageApi {
    readonly pluginId: string;
    readonly pluginVersion: string;
    readonly scriptId: string;
    /** Empty in a script without `"bridge": true`. */
    readonly pageSessionId: string;
    /** Resolves with what `onPageMessage` returned, also when that is not `ok`. At most 64 KiB each way. */
    send(message: unknown): Promise<{ ok: boolean; data?: any; error?: string }>;
    /** Hears `api.page.send` and `api.page.broadcast`. Returns a function that stops listening. */
    onMessage(listener: (message: any) => void): () => void;
    /** Whether the host answered within a second. */
    probe(): Promise<boolean>;
    readonly capture: PageCapture;
    readonly operations: Operations;
  }

  interface Operations {
    /** Serves the manifest's operation `id`. Returns a function that stops serving it. */
    handle<Input = any>(id: string, handler: Handler<Input>): () => void;
    /** Call it again after each navigation or change of account. A change interrupts earlier work. */
    setState(state: State): Promise<{ revision: string }>;
    /** Whether this document is the result of `ctx.reload()`. */
    hasPendingReload(): boolean;
  }

  interface State {
    /** Whether the page can take a call now. */
    ready: boolean;
    login?: "unknown" | "authenticated" | "required";
    /** Which target or account the page is on. At most 128 characters, and nothing secret. */
    context?: string;
  }

  type Handler<Input = any> = (ctx: Invocation<Input>) => Outcome | Promise<Outcome>;

  interface Invocation<Input = any> {
    readonly executionId: string;
    /** Already checked against `inputSchema`. */
    readonly input: Input;
    /** The `nextCursor` of the previous page of results, or "" for the first. */
    readonly cursor: string;
    /** The most items to return, from 1 to 100. */
    readonly limit: number;
    /** Set when a resource's button started the call. */
    readonly resource?: { id: string; actionId: string };
    /** Aborted on cancellation, on timeout and when the page changes. Pass it to `fetch`. */
    readonly signal: AbortSignal;
    readonly reloadCount: 0 | 1;
    /** Progress from 0 to 100. */
    report(progress: number): Promise<void>;
    /** Reloads the page, once, and runs the handler again from its start. Needs `allowReload`. */
    reload(): Promise<never>;
  }

  interface Outcome {
    /** Must fit `outputSchema`, in 60 KiB. */
    data: unknown;
    /** How many items `data` holds, up to `ctx.limit`. */
    count?: number;
    hasMore?: boolean;
    /** Required with `hasMore`. At most 4096 bytes. */
    nextCursor?: string;
    truncated?: boolean;
  }

  /** As the `code` of an error that a handler throws, it becomes the execution's `reason`. */
  type Reason = "login_required" | "rate_limited" | "challenge" | "not_found" | "site_changed";

  /** The optional properties of an error that a handler throws. */
  interface HandlerError extends Error {
    code?: Reason;
    /**
     * Nothing was changed, so the execution's certainty is `confirmed`. Set it only for a failure before any
     * mutating request, or for the site's explicit refusal of the first one. Never set it for a 5xx status,
     * a timeout or a lost response.
     */
    noEffect?: boolean;
    /** Delays later calls to this origin, by at most 240 seconds. The failed call is not resent. */
    retryAfterSeconds?: number;
    /** The site's error text. The caller receives its first 500 characters, marked as untrusted. */
    siteMessage?: string;
  }

  /** Writes bytes that only the page can get, for a `capture-file` track. Needs `capture-response-body`. */
  interface PageCapture {
    start(key: string): Promise<{ ok: true }>;
    write(key: string, bytes: ArrayBuffer | ArrayBufferView): Promise<{ ok: true; data: { bytes: number } }>;
    complete(key: string): Promise<{ ok: true }>;
    abort(key: string): Promise<{ ok: true }>;
  }
}
