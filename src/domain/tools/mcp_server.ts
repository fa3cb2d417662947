// An MCP server as a response uses it: where it is, and which tools are offered or need approval.
import { type Duration, Predicate, type Redacted, type Scope } from "effect";
import type { OAuthConfig } from "../config/oauth.ts";
import type { HeaderMap } from "../headers.ts";
import { digest } from "../ids.ts";
import type { JsonObject } from "../json.ts";
import type { AllowedTools, RequireApproval, ToolFilter } from "../responses/tools.ts";
import type { RunTool } from "./app/tool.ts";

/** Which of the tools under one label a response offers, and which of those need approval. */
export interface ToolRules {
  readonly label: string;
  readonly description?: string;
  /** The request's field that names the server. Absent when the config attached it. */
  readonly param?: string;
  /** Whether the server is bound only to serve built-in tools, and so offers none of its own. */
  readonly builtinsOnly: boolean;
  /** A tool must pass every filter. */
  readonly allowed: ReadonlyArray<AllowedTools>;
  /** @internal The names of tools that are left out even so. */
  readonly disabled?: ReadonlyArray<string>;
  /** @internal Whether the model must search for its tools. If unset, their size decides. */
  readonly defer?: boolean;
  /** @internal The same for single tools, by name. */
  readonly deferByTool?: ReadonlyMap<string, boolean>;
  /** A tool needs approval if either policy requires it. */
  readonly approval: { readonly config: RequireApproval; readonly request: RequireApproval };
  /** @internal Set if the client has no way to approve a call. */
  readonly cannotApprove?: boolean;
}

/**
 * One MCP server as one response may use it: the config and the request, combined.
 *
 * @example
 * ```ts
 * const isLocal = (server: McpBinding) => server.endpoint._tag === "Stdio";
 * ```
 */
export interface Binding extends ToolRules {
  /** @internal The server's key in `mcpServers`. A request may give it another label. */
  readonly configKey?: string;
  /** @internal Changes with the settings that its connections are made from. */
  readonly version?: string;
  /** @internal Whether a request goes on without the server if it cannot be listed. */
  readonly optional?: boolean;
  readonly endpoint: StdioEndpoint | HttpEndpoint;
  /** Bindings with the same key share a connection and its listing. */
  readonly poolKey: string;
  /** Whose connection it is. Absent when all tenants share it. */
  readonly tenant?: string;
  /** Whether the connection holds state that belongs to this conversation. */
  readonly perConversation: boolean;
  readonly parallel: boolean;
  /** The idle timeout: how long a call may go without a result or progress. */
  readonly silence: Duration.Duration;
}

/** An application's own tools under one label. They have a server's rules, and no server. */
export interface AppBinding extends ToolRules {
  readonly tools: ReadonlyArray<AppTool>;
}

export type AnyBinding = Binding | AppBinding;

export const isAppBinding = (binding: AnyBinding): binding is AppBinding => "tools" in binding;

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
  /** @internal Absent unless the server may be sent the tokens that Sluice keeps. */
  readonly oauth?: OAuthSettings;
}

export interface OAuthSettings extends OAuthConfig {
  /** The server's key in `mcpServers`. */
  readonly label: string;
  /** Whether the config has an `oauth` key. Without one, the server must ask for OAuth itself. */
  readonly isDeclared: boolean;
}

/**
 * A tool as its server lists it.
 *
 * @example
 * ```ts
 * const isSafe = (tool: ListedTool) => tool.readOnly;
 * ```
 */
export interface ListedTool {
  readonly name: string;
  readonly description: string;
  readonly inputSchema: JsonObject;
  readonly readOnly: boolean;
  readonly idempotent: boolean;
  /** @internal Whether a call must ask to be run as a task. */
  readonly requiresTask?: boolean;
}

/** A tool of the application's, which needs no more services than a scope. */
export interface AppTool extends ListedTool {
  readonly needsApproval: boolean;
  readonly run: RunTool<Scope.Scope>;
}

/**
 * What a server says of itself, beside its tools.
 *
 * @example
 * ```ts
 * const info: McpServerInfo = { instructions: "Search before you create.", hasResources: false };
 * ```
 */
export interface ServerInfo {
  /** How to use the server, written for a model. It is empty if the server gave none. */
  readonly instructions: string;
  /** Whether it declared that it serves resources. */
  readonly hasResources: boolean;
}

export interface Listing {
  readonly binding: AnyBinding;
  readonly tools: ReadonlyArray<ListedTool>;
  readonly server?: ServerInfo;
  /** Why a server that the request can do without was not listed. */
  readonly failure?: string;
}

/** Identifies a server by its address or command. It is a hash, because a URL can hold a secret. */
export const serverDigest = ({ endpoint }: Binding): string =>
  digest(JSON.stringify(
    endpoint._tag === "Http" ? endpoint.url : [endpoint.command, endpoint.args, endpoint.cwd],
  ));

/** Where a tool runs, as an approval records it. Without a server, it is the application's own. */
export const placeOf = (binding: AnyBinding | undefined): string =>
  binding === undefined || isAppBinding(binding) ? "app" : serverDigest(binding);

/** The tools of a server that a binding lets the model see. */
export const offeredTools = <Listed extends ListedTool>(
  binding: ToolRules,
  tools: ReadonlyArray<Listed>,
): ReadonlyArray<Listed> => {
  const filters = binding.allowed.map(allows);
  if (binding.disabled) filters.push(Predicate.not(allows(binding.disabled)));
  // A client that did not name the server does not expect approval requests for its tools.
  if (binding.param === undefined || binding.cannotApprove) {
    filters.push(Predicate.not(needsApprovalIn(binding)));
  }
  return tools.filter(Predicate.every(filters));
};

/** Tells which of a binding's tools need approval. */
export const needsApprovalIn = ({ approval }: ToolRules): ToolPredicate => {
  const byConfig = requires(approval.config, false);
  const byRequest = requires(approval.request, true);
  return (tool) => byConfig(tool) || byRequest(tool);
};

/** Whether the config could ask for approval of a tool that has not been listed yet. */
export const configAsksApproval = (policy: RequireApproval, name: string): boolean =>
  [true, false].some((readOnly) => requires(policy, false)({ name, readOnly }));

export const isNameList = (allowed: AllowedTools): allowed is ReadonlyArray<string> =>
  Array.isArray(allowed);

type ToolPredicate = (tool: Pick<ListedTool, "name" | "readOnly">) => boolean;

const allows = (allowed: AllowedTools): ToolPredicate =>
  matches(isNameList(allowed) ? { tool_names: allowed } : allowed, true);

/** `byDefault` applies to the tools outside `always`, when the policy has no `never` filter. */
const requires = (policy: RequireApproval, byDefault: boolean): ToolPredicate => {
  if (typeof policy === "string") return () => policy === "always";
  const always = matches(policy.always ?? {}, false);
  const never = matches(policy.never ?? {}, !byDefault);
  return (tool) => always(tool) || !never(tool);
};

/** A filter's conditions must all hold. With none, it gives `whenEmpty`. */
const matches = ({ tool_names, read_only }: ToolFilter, whenEmpty: boolean): ToolPredicate => {
  // OpenAI echoes `{read_only: true}` with `tool_names: []`, and clients send the echo back.
  const byName = tool_names != null && (tool_names.length > 0 || read_only == null);
  if (!byName && read_only == null) return () => whenEmpty;
  const names = new Set(tool_names);
  return (tool) =>
    (!byName || names.has(tool.name)) && (read_only == null || read_only === tool.readOnly);
};
