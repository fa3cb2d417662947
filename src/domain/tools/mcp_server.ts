import type { Duration, Redacted } from "effect";
import type { HeaderMap } from "../headers.ts";
import { digest } from "../ids.ts";
import type { JsonObject } from "../json.ts";
import type { AllowedTools, RequireApproval, ToolFilter } from "../responses/tools.ts";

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

/** The tools of a server that a binding lets the model see. */
export const offeredTools = (
  binding: Binding,
  tools: ReadonlyArray<ListedTool>,
): ReadonlyArray<ListedTool> => {
  const filters = binding.allowed.map(allows);
  const asks = needsApprovalIn(binding);
  // A request that did not name the server does not expect to be asked about it.
  const canAsk = binding.param !== undefined;
  return tools.filter((tool) => filters.every((test) => test(tool)) && (canAsk || !asks(tool)));
};

/** Tells which of a binding's tools need approval. */
export const needsApprovalIn = ({ approval }: Binding): ToolPredicate => {
  const byConfig = requires(approval.config, false);
  const byRequest = requires(approval.request, true);
  return (tool) => byConfig(tool) || byRequest(tool);
};

/** Whether the config could ask for approval of a tool that has not been listed yet. */
export const configAsksApproval = (policy: RequireApproval, name: string): boolean =>
  [true, false].some((readOnly) => requires(policy, false)({ name, readOnly }));

type ToolPredicate = (tool: Pick<ListedTool, "name" | "readOnly">) => boolean;

export const isNameList = (allowed: AllowedTools): allowed is ReadonlyArray<string> =>
  Array.isArray(allowed);

const allows = (allowed: AllowedTools): ToolPredicate =>
  matches(isNameList(allowed) ? { tool_names: allowed } : allowed, true);

/** `otherwise` decides for the tools that a policy with only an `always` filter leaves out. */
const requires = (policy: RequireApproval, otherwise: boolean): ToolPredicate => {
  if (typeof policy === "string") return () => policy === "always";
  const always = matches(policy.always ?? {}, false);
  const never = matches(policy.never ?? {}, !otherwise);
  return (tool) => always(tool) || !never(tool);
};

/** A filter's conditions must all hold. With none, it gives `whenBlank`. */
const matches = ({ tool_names, read_only }: ToolFilter, whenBlank: boolean): ToolPredicate => {
  // OpenAI echoes `{read_only: true}` with `tool_names: []`, and clients send the echo back.
  const byName = tool_names != null && (tool_names.length > 0 || read_only == null);
  if (!byName && read_only == null) return () => whenBlank;
  const names = new Set(tool_names);
  return (tool) =>
    (!byName || names.has(tool.name)) && (read_only == null || read_only === tool.readOnly);
};
