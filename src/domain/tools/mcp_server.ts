import type { Duration, Redacted } from "effect";
import type { HeaderMap } from "../headers.ts";
import { digest } from "../ids.ts";
import type { JsonObject } from "../json.ts";
import type { AllowedTools, RequireApproval } from "../responses/tools.ts";

export interface StdioEndpoint {
  readonly _tag: "Stdio";
  readonly command: string;
  readonly args: ReadonlyArray<string>;
  readonly env: Redacted.Redacted<Readonly<Record<string, string>>>;
  readonly cwd?: string;
}

export interface HttpEndpoint {
  readonly _tag: "Http";
  readonly url: URL;
  readonly headers: Redacted.Redacted<HeaderMap>;
  /** Whether the operator named this host. Any other must be at a public address. */
  readonly trusted: boolean;
}

/** One MCP server as one response may use it: the config and the request, combined. */
export interface Binding {
  readonly label: string;
  readonly description?: string;
  readonly endpoint: StdioEndpoint | HttpEndpoint;
  /** Bindings with the same key share a connection and its listing. */
  readonly poolKey: string;
  /** Whether the connection holds state that belongs to this conversation. */
  readonly perConversation: boolean;
  /** The request's field that names the server. Absent when the config attached it. */
  readonly param?: string;
  /** Whether the server is bound only to serve built-in tools, and so offers none of its own. */
  readonly builtinsOnly: boolean;
  /** A tool must pass every filter. */
  readonly allowed: ReadonlyArray<AllowedTools>;
  /** A tool needs approval if either says so. */
  readonly approval: { readonly config: RequireApproval; readonly request: RequireApproval };
  readonly parallel: boolean;
  /** How long a call may go without a result or progress. */
  readonly silence: Duration.Duration;
}

/** Tells where a server is, without its credentials and without giving a URL away. */
export const serverDigest = ({ endpoint }: Binding): string =>
  digest(JSON.stringify(
    endpoint._tag === "Http" ? endpoint.url : [endpoint.command, endpoint.args, endpoint.cwd],
  ));

/** A tool as its server lists it. */
export interface ListedTool {
  readonly name: string;
  readonly description: string;
  readonly inputSchema: JsonObject;
  readonly readOnly: boolean;
  readonly idempotent: boolean;
}

export interface Listing {
  readonly binding: Binding;
  readonly tools: ReadonlyArray<ListedTool>;
}
