import type { HeaderMap } from "./headers.ts";
import { asObject, parseJson } from "./json.ts";

/** Who a request comes from. */
export interface Caller {
  /** Callers share MCP connections and media only within a tenant. `"default"` by default. */
  readonly tenant?: string;
  /** The caller's HTTP headers. They reach only the servers whose `forwardHeaders` name them. */
  readonly headers?: HeaderMap;
  /** Where the caller reaches the gateway, which media links start with. */
  readonly baseUrl?: string;
}

export const DEFAULT_TENANT = "default";

/** What one kind of client needs done differently. */
export interface ClientProfile {
  /** Whether `usage` sums the rounds or gives the last, for a client that reads it as a size. */
  readonly usage: "sum" | "last";
  /** The error code that stops this client from retrying a failed stream. */
  readonly noRetryCode?: string;
  /** Whether the request only asks for a summary of its history, and so must get no tools. */
  readonly isCompaction: (headers: HeaderMap) => boolean;
}

const STANDARD: ClientProfile = { usage: "sum", isCompaction: () => false };

const PROFILES: ReadonlyArray<{ readonly originator: RegExp; readonly profile: ClientProfile }> = [{
  originator: /codex/i,
  profile: {
    usage: "last",
    noRetryCode: "invalid_prompt",
    isCompaction: (headers) =>
      asObject(parseJson(headers["x-codex-turn-metadata"] ?? "{}")).request_kind === "compaction",
  },
}];

export const clientProfileOf = (headers: HeaderMap): ClientProfile =>
  PROFILES.find(({ originator }) => originator.test(headers.originator ?? ""))?.profile ?? STANDARD;
