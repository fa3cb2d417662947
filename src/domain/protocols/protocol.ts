import { Redacted } from "effect";
import type { Api, ModelContext } from "../conversation/context.ts";
import type { JsonObject } from "../json.ts";
import type { RequestImageLimits } from "../media/media.ts";
import type { ResponseRequest } from "../responses/request.ts";
import type { FunctionTool } from "../responses/tools.ts";
import type { Usage } from "../responses/usage.ts";
import type { Outcome } from "./events.ts";

/** Reads one dialect's events, writing the items that they describe. */
export interface Decoder {
  /** Gives the round's outcome if this event is its last. */
  readonly read: (event: JsonObject, eventName?: string) => Outcome | undefined;
  /** The same for a whole answer in one JSON body. */
  readonly readWhole: (body: JsonObject) => Outcome | undefined;
  /** The outcome if the stream stops here, or nothing if it would be cut short. */
  readonly outcomeSoFar: (sawDone: boolean) => Outcome | undefined;
  /** Writes whatever was being held back. */
  readonly flush: () => void;
  readonly usage: () => Usage | undefined;
}

export const COMPLETED: Outcome = { _tag: "Completed" };

export const OUT_OF_TOKENS: Outcome = { _tag: "Incomplete", reason: "max_output_tokens" };

/** An API that model servers speak. */
export interface Protocol {
  /** Whether the server runs tools of its own, and takes their items back as input. */
  readonly hasHostedTools: boolean;
  /** Whether the server can summarise its reasoning. */
  readonly hasReasoningSummaries: boolean;
}

/** The upstream that serves a requested model, and what it can take. */
export interface Route {
  /** The upstream's name in the configuration. */
  readonly upstream: string;
  readonly api: Api;
  /** The server's own name for the model. */
  readonly model: string;
  /** As configured or published when the request was routed. `gauge` has what was learnt too. */
  readonly contextWindow?: number;
  readonly images: RequestImageLimits;
  /** To keep out of the errors that its stream holds. */
  readonly secrets: Redacted.Redacted<ReadonlyArray<string>>;
}

/** `tool_choice` once MCP tools have become functions. */
export type ModelChoice =
  | "auto"
  | "none"
  | "required"
  | { readonly _tag: "Function"; readonly name: string }
  | { readonly _tag: "Hosted"; readonly choice: JsonObject };

/** One model call, in no server's dialect. */
export interface ModelRequest {
  /** The client's request, for its sampling and output settings. */
  readonly request: ResponseRequest;
  readonly context: ModelContext;
  readonly functions: ReadonlyArray<FunctionTool>;
  /** Tools that a Responses upstream runs itself. */
  readonly hostedTools: ReadonlyArray<JsonObject>;
  /** Absent when the client left it to the server. */
  readonly choice?: ModelChoice;
  /** What is left of the response's `max_output_tokens`. */
  readonly maxOutputTokens?: number;
}
