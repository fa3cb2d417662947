// What the console's routes say of the servers. The page ships with them, so it is not public API.
import type { Api } from "../../../domain/protocols/mod.ts";
import type { ListedTool } from "../../../domain/tools/mcp_server.ts";
import type { CheckResult } from "../../../pipeline/check/result.ts";
import type { UpstreamHealth } from "../../../services/upstream/model_server.ts";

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
  /** The names of the upstreams. */
  readonly upstreams: ReadonlyArray<string>;
  readonly servers: ReadonlyArray<ServerSetup>;
  /** The built-in tools that have a route, and the server of each. */
  readonly builtins: ReadonlyArray<{ readonly name: string; readonly server: string }>;
}

/** What `sluice check` says of one part, as far as the caller may know it. */
export type Finding = Pick<CheckResult, "status" | "message" | "advice">;

export interface Health {
  /** Whether it works at all. It may still have a problem. */
  readonly isUp: boolean;
  readonly millis: number;
  /** Empty if all is well. */
  readonly problems: ReadonlyArray<Finding>;
}

export interface ReplicaStatus extends Health {
  /** Its host. Not shown to a tenant. */
  readonly place?: string;
  /** Whether calls avoid it until it answers a probe. */
  readonly isSetAside: boolean;
}

export interface UpstreamStatus extends Health, Pick<UpstreamHealth, "name" | "models"> {
  readonly api?: Api;
  /** Its host, unless it has replicas. Not shown to a tenant. */
  readonly place?: string;
  readonly replicas?: ReadonlyArray<ReplicaStatus>;
  /** Absent if the caller may not use it. */
  readonly fallback?: { readonly upstream: string; readonly model?: string };
}

export interface ServerStatus extends Health {
  readonly tools: ReadonlyArray<
    Pick<ListedTool, "name" | "description" | "readOnly"> & { readonly needsApproval: boolean }
  >;
}

/** A problem that is no one server's, under the heading that `sluice check` gives it. */
export interface GatewayProblem extends Finding {
  readonly title: string;
}
