// A tool source lists tools and runs their calls. To add one, put it in `SOURCES` in mod.ts.
import type { Effect, Scope } from "effect";
import type { Limits } from "../../domain/config/schema.ts";
import type { ModelContext } from "../../domain/conversation/context.ts";
import type { StoreError } from "../../domain/errors.ts";
import type { JsonObject } from "../../domain/json.ts";
import type { Interpreted, Preview } from "../../domain/tools/builtins/builtin.ts";
import type { TextBudget, TruncatedTexts } from "../../domain/tools/long_text.ts";
import type { Listing } from "../../domain/tools/mcp_server.ts";
import type { Resources } from "../../domain/tools/resource_links.ts";
import type { ToolResult } from "../../domain/tools/result.ts";
import type { DeclaredTools, GatewayTool, OfferedTool } from "../../domain/tools/toolset.ts";
import type { ResponseDocuments } from "../media/response_documents.ts";
import type { MediaSpool } from "../media/spool/media_spool.ts";
import type { Store } from "../store/store.ts";
import type { McpClients } from "./mcp/mcp_clients.ts";

/** The services that a tool source may use. */
export type ToolServices = McpClients | MediaSpool | Store;

/** One place where the gateway's tools live. */
export interface ToolSource {
  /** The tools that it offers in a round. */
  readonly list: (options: ListOptions) => ReadonlyArray<OfferedTool>;
  /** How to run a tool, if it is one of this source's. */
  readonly handlerFor: (tool: GatewayTool) => ToolHandler | undefined;
}

export interface ListOptions {
  readonly declared: DeclaredTools;
  /** What each of the request's MCP servers has listed. */
  readonly listings: ReadonlyArray<Listing>;
  /** The names of the client's own functions, which no other tool may take. */
  readonly clientNames: ReadonlySet<string>;
  /** The tools of the sources that come before this one. */
  readonly earlier: ReadonlyArray<OfferedTool>;
}

export interface ToolHandler {
  /** Calls in different queues run concurrently. */
  readonly queue: string;
  /** Another queue for one call, if that depends on its arguments. */
  readonly queueFor?: (args: JsonObject, resources: Resources) => string | undefined;
  /** Whether a call waits for the earlier ones in its queue, and holds back the later ones. */
  readonly exclusive: boolean;
  /** Runs one call. A tool's failure is a result, which the model reads. */
  readonly call: (
    args: JsonObject,
    options: ToolCallOptions,
  ) => Effect.Effect<ToolResult, StoreError, ToolServices>;
  /** Separates what the call's output item needs from what the model should see. */
  readonly interpret?: (result: ToolResult) => Interpreted;
}

export interface ToolCallOptions {
  readonly tenant: string;
  readonly responseId: string;
  /** Open for as long as the response is. */
  readonly scope: Scope.Scope;
  readonly limits: Limits;
  /** The arguments as the model wrote them. */
  readonly argumentsText: string;
  /** What the model had been sent when it made the call. */
  readonly context: ModelContext;
  /** The tool of each call in the round, including this one. */
  readonly calledTools: ReadonlyArray<GatewayTool>;
  /** How much of the result's text the model will be shown. */
  readonly textBudget: TextBudget;
  readonly truncatedTexts: TruncatedTexts;
  readonly documents: ResponseDocuments;
  readonly resources: Resources;
  /** Shows the client a partial result. */
  readonly onPreview: (preview: Preview) => void;
}
