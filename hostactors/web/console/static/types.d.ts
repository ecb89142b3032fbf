// The result types of the host's commands, limited to the fields that the console reads. Empty fields are
// omitted.

export type Topic =
  "plugins" | "pages" | "executions" | "resources" | "downloads" | "bots" | "jobs" | "settings";
export type Locales = Record<string, { name?: string; description?: string }>;
export type Mode = "off" | "on" | "ask";
export type Effect = "read" | "page" | "publish" | "download";
export type State = "queued" | "running" | "succeeded" | "failed" | "cancelled" | "timed_out" | "interrupted";
/** JSON Schema. Imported plugins and tools may use any keyword. */
export type Schema = Record<string, any>;

export interface ErrorInfo {
  code: string;
  message: string;
}

export interface Execution {
  executionId: string;
  batchId?: string;
  pluginId: string;
  pluginVersion: string;
  operationId: string;
  bot?: string;
  pageSessionId: string;
  reloadCount?: number;
  source: "desktop" | "automation";
  state: State;
  certainty: "not_started" | "confirmed" | "unknown";
  errorCode?: string;
  reason?: string;
  detail?: string;
  /** Untrusted text from the site. */
  siteMessage?: string;
  retryAfterSeconds?: number;
  waitingFor?: string;
  progress?: number;
  cancelRequested: boolean;
  cancelConfirmed: boolean;
  inputSummary?: Record<string, unknown>;
  resultStatus: "available" | "expired" | "cleaned" | "never_persisted";
  result?: { data: unknown; pagination?: { cursor: string; hasMore: boolean; truncated: boolean } };
  resultProjection: boolean;
  resultExpiresAt?: number;
  createdAt: number;
  updatedAt: number;
  startedAt?: number;
  acceptedAt?: number;
  deadline?: number;
  retryOf?: string;
  resourceIds: string[];
  downloadTaskIds: string[];
  artifactIds: string[];
}

export interface Totals {
  calls: number;
  failures: number;
  medianMs: number | null;
}

export interface PageSession {
  pluginId: string;
  pageSessionId: string;
  title: string;
  pageUrl: string;
  connected: boolean;
  ready: boolean;
  login: "unknown" | "authenticated" | "required";
  operations: string[];
  profile?: string;
  heldBy?: string;
}

export interface OperationEntry {
  id: string;
  name: string;
  description: string;
  locales: Locales;
  category: string;
  effects: Effect[];
  automation: boolean;
  safeRetry: boolean;
  cancellable: boolean;
}

export interface PluginEntry {
  id: string;
  name: string;
  description: string;
  locales: Locales;
  enabled: boolean;
  hosts: string[];
  operations: OperationEntry[];
  actions: Record<string, Action>;
  resourceKinds: { id: string; locales?: Locales }[];
}

export interface Action {
  kind: "operation" | "process-file";
  operation?: string;
  inputExtensions?: string[];
  locales?: Locales;
}

export interface OperationInfo {
  automationEnabled: boolean;
  definition: {
    name: string;
    description?: string;
    locales?: Locales;
    effects: Effect[];
    requiresLogin?: boolean;
    inputSchema: Schema;
    examples?: Record<string, unknown>[];
  };
}

export interface Tool {
  name: string;
  description: string;
  inputSchema: Schema;
  effect: "read_only" | "mutating";
}

export interface Plugin {
  pluginId: string;
  kind: "page" | "session";
  name: string;
  version: string;
  installed: boolean;
  revision: number;
  source: "builtin" | "git" | "folder" | "archive";
  location: string;
  commit: string;
  imported: boolean;
  previousVersion: string;
  page: {
    enabled: boolean;
    domains: string[];
    sites: string[];
    operationCount: number;
    paused: boolean;
  } | null;
}

export interface PluginDetail {
  summary: Plugin;
  manifest: { name: string; description?: string; locales?: Locales; settingsSchema?: Schema };
  permissions: string[];
  settings: Record<string, unknown>;
  configuredSecrets: string[];
}

export interface ReviewItem {
  pluginId: string;
  step: "install" | "update" | "rollback";
  name: string;
  version: string;
  fromVersion: string;
  location: string;
  commit: string;
  permissions: string[];
  gained: string[];
  lost: string[];
  manifestChanges: string[];
  concerns: string[];
  notes: string[];
}

export interface Review {
  reviewId: string;
  items: ReviewItem[];
  needsApproval: boolean;
  skipped: string[];
}

export interface Bot {
  name: string;
  hasTelegramToken: boolean;
  enabledPlugins: string[];
}

export interface BotField {
  key: string;
  label: string;
  type: "string" | "text" | "number" | "integer" | "boolean" | "select";
  description?: string;
  secret?: boolean;
  required?: boolean;
  min?: number;
  max?: number;
  options?: { value: string; label: string }[];
}

export interface BotPlugin {
  bot: string;
  pluginId: string;
  manifest: { config: BotField[]; login?: object };
  configuration: { values: Record<string, unknown>; configuredSecrets: string[] };
  revision: number;
  manifestHash: string;
  enabled: boolean;
  needsReview: boolean;
  confined: boolean;
  runtime: { status: "disabled" | "needs_review" | "error" | "ready"; error: ErrorInfo | null };
}

export interface Login {
  id: string;
  status:
    | "waiting"
    | "scanned"
    | "saving"
    | "connected"
    | "expired"
    | "cancelled"
    | "conflict"
    | "failed"
    | "save_unknown";
  account?: { name: string };
  error?: ErrorInfo;
}

export interface Resource {
  id: string;
  kind: string;
  primaryType: string;
  title?: string;
  state: "ready" | "partial";
  tracks?: { url?: string; mime?: string; extension?: string; size?: number; quality?: string }[];
  capabilities?: string[];
  preview?: { renderer: string };
  actions?: { id: string; label?: string }[];
  lifecycle: { updatedAt: number; availability: string };
  source: { pluginId: string; pageUrl?: string; domain?: string };
  children?: Resource[];
}

export interface Task {
  id: string;
  resource: Resource;
  state:
    | "pending"
    | "resolving"
    | "downloading"
    | "processing"
    | "pausing"
    | "paused"
    | "completed"
    | "failed"
    | "cancelled"
    | "interrupted";
  items?: { outputPath?: string; sha256?: string }[];
  sha256?: string;
  recording?: boolean;
  downloaded?: number;
  total?: number;
  size?: number;
  createdAt: number;
  outputPath?: string;
  error?: string;
  errorCode?: string;
}

export interface Artifact {
  artifactId: string;
  mime: string;
  size: number;
  status: "available" | "pending" | "expired" | "unavailable";
  output?: string;
  sha256?: string;
}

export interface Job {
  id: string;
  kind: "video" | "transcription";
  bot: string;
  title: string;
  sourceUrl: string;
  status:
    | "queued"
    | "downloading"
    | "merging"
    | "sending"
    | "converting"
    | "transcribing"
    | "completed"
    | "failed"
    | "cancelled"
    | "delivery_unknown";
  progress: number;
  error: string | null;
  message: string | null;
  bytes: number | null;
  createdAt: number;
  canCancel: boolean;
  canSave: boolean;
}

export interface RouteState {
  state: string;
  problem: string;
}

export interface CommandResults {
  add_bot: Bot;
  apply_plugin_review: Plugin[];
  cancel_download: null;
  cancel_job: Job;
  cancel_login: Login;
  cancel_plugin_batch: null;
  cancel_plugin_execution: null;
  change_plugin_sites: Plugin;
  check_bot_plugin: { success: boolean; method: "check" | "session"; error: ErrorInfo | null };
  clean_history: number;
  create_download: Task;
  decide_approval: null;
  discard_plugin_review: null;
  find_plugin_execution: Execution | null;
  free_lease: null;
  get_artifact: Artifact;
  get_automation: Record<string, { plugin?: Mode; operations?: Record<string, Mode> }>;
  get_bot_plugin: BotPlugin;
  get_call_statistics: { whole: Totals; buckets: Totals[] };
  get_download: Task;
  get_download_folder: { folder: string };
  get_login_qr: { rows: string[] };
  get_page_obstacles: Record<string, string | null>;
  get_plugin: PluginDetail;
  get_plugin_batch: { items: Execution[]; counts: Partial<Record<State, number>>; total: number };
  get_plugin_directory: PluginEntry[];
  get_plugin_execution: Execution;
  get_plugin_operation: OperationInfo;
  get_plugin_output: { output: string };
  get_raw_error: string;
  get_resource: Resource;
  get_retention: {
    retention: { historyDays: number; resultHours: number };
    usage: { records: number; recordsBytes: number; results: number; resultsBytes: number };
  };
  get_status: { version: string; url: string; home: string; startedAt: number; storageFault?: string };
  invoke_bot_tool: Execution;
  invoke_plugin_operation: Execution;
  list_active_downloads: Task[];
  list_approvals: { execution: Execution; input: unknown }[];
  list_bot_plugins: BotPlugin[];
  list_bot_tools: { tools: Tool[] };
  list_bots: Bot[];
  list_downloads: Task[];
  list_jobs: { items: Job[]; total: number };
  list_page_sessions: PageSession[];
  list_plugin_executions: { items: Execution[]; total: number; offset: number; hasMore: boolean };
  list_plugins: Plugin[];
  list_resources: { items: Resource[]; total: number; nextOffset: number };
  list_unfinished_executions: Execution[];
  lock_console: null;
  open_page: { origin: string; headless: boolean; plugins: unknown[] };
  pair_extension: { folder: string; code: string; validMinutes: number };
  pause_download: Task;
  poll_login: Login;
  process_file: { outputPath: string };
  read_plugin_journal: { text: string }[];
  read_preview: { mime: string; size: number; data: string; nextOffset: number };
  read_text_artifact: { text: string; nextOffset: number; truncated: boolean };
  reload_plugin_tabs: number;
  remove_bot: Bot;
  remove_download: null;
  remove_plugin: Plugin;
  remove_resources: number;
  resume_download: Task;
  retry_download: Task;
  review_plugin_install: Review;
  review_plugin_rollback: Review;
  review_plugin_update: Review;
  revoke_extension: null;
  route_status: {
    devtools: RouteState & { endpoint: string; browser: string };
    extension: RouteState & { profiles: (RouteState & { label: string })[] };
    proxy: RouteState & { port: number };
  };
  save_bot_plugin: BotPlugin;
  save_job_file: { path: string };
  save_plugin_settings: PluginDetail;
  search_history_ids: { id: string; kind: "execution" | "batch" }[];
  set_automation: null;
  set_download_folder: { folder: string };
  set_plugin_confinement: unknown;
  set_plugin_enabled: Plugin;
  set_retention: null;
  set_telegram_token: Bot;
  start_login: Login;
  upload_file: null;
  wait_for_changes: Record<Topic, number>;
}
