// The types of the arguments that `injection.py` passes to the programs in this directory.

/** `PageLimits` in limits.py. */
export type Limits = Record<
  | "messageBytesMax" | "reportCharsMax" | "depthMax" | "requestsMax"
  | "captureWriteBytesMax" | "captureFrameBytes"
  | "lineCharsMax" | "batchCharsMax" | "batchLinesMax" | "queueCharsMax" | "unacknowledgedMax"
  | "stateAttempts" | "stateTimeoutMs" | "requestTimeoutMs" | "probeTimeoutMs"
  | "heartbeatIntervalMs" | "stallTimeoutMs" | "checkpointLifetimeMs",
  number
>;

export interface Settings {
  channel: string;
  version: number;
  limits: Limits;
  ownOrigins: string[];
}

export interface Script {
  key: string;
  pluginId: string;
  pluginVersion: string;
  scriptId: string;
  domains: string[];
  rules: { host: string; path: string; url: string }[];
  frames: "top" | "all";
  bridge: boolean;
}

/** One of the frames of protocol.py. */
export interface Frame {
  type: string;
  [field: string]: any;
}

/** Calls `run` with the plugin script's main function. */
export type Load = (run: (main: (pageApi: object) => Promise<unknown>) => void) => void;
