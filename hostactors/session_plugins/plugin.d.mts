/**
 * The contract between the host and a session plugin's `index.mjs` (Hanori plugin API v1).
 * Lengths are in UTF-16 code units; JSON sizes are those of `JSON.stringify`.
 */

type Awaitable<T> = T | Promise<T>;
type Scalar = string | number | boolean;

/** The default export. Every hook is called as a method of the object that defines it. */
export interface Plugin {
  apiVersion: 1;
  /** Called for each reply. Keep references, caches and tasks in the session, never in the module. */
  createSession(context: Context): Awaitable<Session>;
  /** Tests the saved configuration. Without it, a test only creates and disposes a session. */
  check?(context: Context): Awaitable<{ success: boolean }>;
  /** Required when the manifest has `login`. `signal` spans the whole attempt. */
  startLogin?(signal: AbortSignal): Awaitable<LoginAttempt>;
}

export interface Context {
  readonly actor: Readonly<Actor>;
  /** Values, defaults and secrets. Unset keys are absent. */
  readonly configuration: Readonly<Record<string, Scalar | undefined>>;
  /** Aborts before `dispose`: the session closed, the configuration changed, or the host is stopping. */
  readonly signal: AbortSignal;
}

export interface Actor {
  /** A UUID. */
  botId: string;
  chatId: number;
  threadId?: number;
  userId?: number;
  isAdmin: boolean;
  isPrivate: boolean;
  readOnly: boolean;
}

export interface Session {
  /** At most 32. */
  tools?: Tool[];
  /** At most 16. */
  searchProviders?: SearchProvider[];
  dispose?(): Awaitable<void>;
}

export interface Tool {
  /** `[a-z][a-z0-9_]{0,39}`, unique in the session. The host adds a namespace. */
  name: string;
  /** At most 2,000 characters. */
  description: string;
  /** A JSON Schema of at most 16,384 characters. */
  inputSchema: { type: "object"; [keyword: string]: unknown };
  /** Read-only actors get no mutating tools. */
  effect: "read_only" | "mutating";
  /** Only admins get admin tools. */
  access: "all" | "admin";
  /** `input` is untrusted. Returns JSON of at most 64,000 characters; `undefined` fails the call. */
  execute(input: Record<string, unknown>, signal: AbortSignal): unknown;
}

export interface SearchProvider {
  /** Named like a tool, and namespaced by the host. */
  id: string;
  /** Named like a tool, and shown to the model unchanged. */
  scope: string;
  /** States whether this is keyword search, browsing or link lookup. */
  description: string;
  pagination: "native" | "single_page";
  allowEmptyQuery?: boolean;
  /** 200 by default, and at most. */
  maxQueryLength?: number;
  filters?: Record<string, SearchFilter>;
  /** Must have no side effects. */
  search(request: SearchRequest, signal: AbortSignal): Awaitable<SearchResult>;
}

export interface SearchFilter {
  type: "string" | "number" | "boolean";
  description: string;
  required?: boolean;
  values?: Scalar[];
  /** 200 by default. */
  maxLength?: number;
}

export interface SearchRequest {
  scope: string;
  provider?: string;
  query: string;
  /** From 1. */
  page: number;
  /** From 1 to 20. */
  limit: number;
  filters?: Record<string, Scalar>;
}

export interface SearchResult {
  status:
    | "ok"
    | "empty"
    | "unavailable"
    | "forbidden"
    | "rate_limited"
    | "upstream_error"
    | "invalid_request";
  items: SearchItem[];
  /** A next page exists. */
  hasMore: boolean;
  /** This page was truncated, which does not imply a next page. */
  truncated?: boolean;
}

export interface SearchItem {
  id: string;
  title: string;
  summary: string;
  url?: string;
  /** Stored by the host for `read_reference`, and never part of a search's output. */
  content?: string;
  source?: string;
  fields?: Record<string, Scalar | null | string[]>;
}

export interface LoginAttempt {
  /** The HTTP(S) URL to encode in the QR code. */
  qrUrl: string;
  poll(signal: AbortSignal): Awaitable<LoginPoll>;
  dispose?(): Awaitable<void>;
}

export type LoginPoll =
  | { status: "waiting" | "scanned" | "expired" }
  | {
      /** Return this only after the platform's account API has accepted the credentials. */
      status: "authorized";
      /** Keys that the manifest declares secret. */
      secrets: Record<string, string>;
      account: { name: string };
    };
