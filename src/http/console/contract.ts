// What the console's routes answer. The page ships with them, so none of this is public API.
import type { ListedResponse } from "../../domain/conversation/history.ts";
import type { RoundReport } from "../../domain/conversation/round_report.ts";
import type { Exchange } from "../../domain/conversation/sealed.ts";
import type { Api } from "../../domain/protocols/mod.ts";
import type { ResponseObject } from "../../domain/responses/response.ts";
import type { ListedTool } from "../../domain/tools/mcp_server.ts";
import type { UpstreamHealth } from "../../services/upstream/model_server.ts";

export interface ServerSetup {
  readonly label: string;
  readonly transport: "stdio" | "http";
  /** Its host or program. Not shown to a tenant. */
  readonly place?: string;
  readonly attached: boolean;
  readonly optional: boolean;
  readonly isolation: string;
}

/** The configuration, as far as the caller may know it. */
export interface Setup {
  readonly version: string;
  /** Absent when there are no keys. */
  readonly tenant?: string;
  readonly servers: ReadonlyArray<ServerSetup>;
  /** The built-in tools that have a route, and the server of each. */
  readonly builtins: ReadonlyArray<{ readonly name: string; readonly server: string }>;
}

export interface ReplicaStatus {
  /** Its host. Not shown to a tenant. */
  readonly place?: string;
  readonly millis: number;
  readonly isUp: boolean;
  /** Why it is down. Not shown to a tenant, since it names the address. */
  readonly error?: string;
  /** Whether calls avoid it until it answers a probe. */
  readonly isSetAside: boolean;
}

export interface UpstreamStatus extends Omit<UpstreamHealth, "replicas"> {
  readonly api?: Api;
  /** Its host, unless it has replicas. Not shown to a tenant. */
  readonly place?: string;
  readonly replicas?: ReadonlyArray<ReplicaStatus>;
  /** Absent if the caller may not use it. */
  readonly fallback?: { readonly upstream: string; readonly model?: string };
}

export interface ServerStatus {
  readonly millis: number;
  readonly tools: ReadonlyArray<
    Pick<ListedTool, "name" | "description" | "readOnly"> & { readonly needsApproval: boolean }
  >;
  readonly error?: string;
}

export interface ResponseList {
  readonly responses: ReadonlyArray<ListedResponse>;
  /** The `after` of the next page, if there is one. */
  readonly next?: string;
}

export interface Inspection {
  readonly response: ResponseObject;
  readonly title: string;
  readonly rounds: ReadonlyArray<RoundReport>;
  readonly exchanges: ReadonlyArray<Exchange>;
}
