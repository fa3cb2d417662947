// Which settings can change while the gateway runs, and which of them differ between two configs.
import { Array, Record } from "effect";
import { asObject, type JsonObject } from "../json.ts";
import { fingerprintOf } from "./fingerprint.ts";
import type { ConfigKeys, Limits, Settings } from "./schema.ts";
import { keysOf } from "./tenants.ts";

type Key = Exclude<keyof typeof ConfigKeys.Type, "limits"> | `limits.${keyof Limits}`;

/** When a change of each key takes effect. Services that last as long as the process read some once. */
export const TAKES_EFFECT: Readonly<Record<Key, "reload" | "restart">> = {
  $schema: "reload",
  upstreams: "reload",
  mcpServers: "reload",
  builtinTools: "reload",
  apiKeys: "reload",
  noAuth: "reload",
  allowNet: "reload",
  allowOrigins: "reload",
  tenantLimits: "reload",
  context: "reload",
  publicUrl: "reload",
  logLevel: "reload",
  "limits.requestSize": "reload",
  "limits.outputSize": "reload",
  "limits.tools": "reload",
  "limits.rounds": "reload",
  "limits.openResponses": "reload",
  "limits.clientSilence": "reload",
  "limits.toolSilence": "reload",
  "limits.toolTotal": "reload",
  "limits.resultText": "reload",
  "limits.fileSize": "reload",
  "limits.pdfPages": "reload",
  "limits.pdfTime": "reload",
  "limits.drain": "reload",

  host: "restart",
  port: "restart",
  store: "restart",
  retention: "restart",
  console: "restart",
  sealKeys: "restart",
  proxy: "restart",
  "limits.messageSize": "restart",
  "limits.jsonDepth": "restart",
  "limits.inFlight": "restart",
  "limits.stdioProcesses": "restart",
  "limits.mcpConnections": "restart",
  "limits.mcpIdle": "restart",
  "limits.upstreamSilence": "restart",
  "limits.spoolSize": "restart",
  "limits.spoolAge": "restart",
  "limits.memoryStore": "restart",
  "limits.chatMemory": "restart",
  "limits.historyCache": "restart",
};

const RESTART_KEYS = Record.keys(Record.filter(TAKES_EFFECT, (when) => when === "restart"));

export const needsRestart = (path: string): boolean =>
  RESTART_KEYS.some((key) => path === key || path.startsWith(`${key}.`));

/** A config as it is written, with the running one's value for each key that needs a restart. */
export const keepRestartKeys = (running: JsonObject, next: JsonObject): JsonObject => {
  const merge = (prefix: string, old: unknown, given: unknown) => ({
    ...Record.filter(asObject(given), (_, key) => !needsRestart(prefix + key)),
    ...Record.filter(asObject(old), (_, key) => needsRestart(prefix + key)),
  });
  return { ...merge("", running, next), limits: merge("limits.", running.limits, next.limits) };
};

/** The keys whose entries are named one by one. */
const SECTIONS = [
  "upstreams",
  "mcpServers",
  "builtinTools",
  "apiKeys",
  "tenantLimits",
  "context",
  "console",
  "limits",
  "proxy",
];

/** The paths of the keys that differ, such as `port` and `mcpServers.files`. */
export const changedKeys = (before: Settings, after: Settings): ReadonlyArray<string> => {
  const [old, next] = [byWrittenKey(before), byWrittenKey(after)];
  return differing(old, next).flatMap((key) => {
    const entries = SECTIONS.includes(key)
      ? differing(asObject(old[key]), asObject(next[key]))
      : [];
    // If only their order has changed, the section itself is named.
    return entries.length > 0 ? entries.map((entry) => `${key}.${entry}`) : [key];
  });
};

const byWrittenKey = (settings: Settings): JsonObject => ({
  ...settings,
  apiKeys: Array.groupBy(keysOf(settings), ([tenant]) => tenant),
  moreApiKeys: undefined,
});

const differing = (a: JsonObject, b: JsonObject) =>
  Object.keys({ ...a, ...b }).filter((key) => fingerprintOf(a[key]) !== fingerprintOf(b[key]))
    .sort();
