import type { ModelContext, Part } from "../conversation/context.ts";
import type { UpstreamError } from "../errors.ts";
import type { JsonObject } from "../json.ts";
import type { ResponseRequest } from "../responses/request.ts";
import type { FunctionTool } from "../responses/tools.ts";
import type { Usage } from "../responses/usage.ts";
import type { ItemWriter } from "./decode.ts";
import type { Outcome } from "./events.ts";
import type { Adapter } from "./profile.ts";
import type { Transcript } from "./transcript.ts";

/** An API that model servers speak. It knows nothing of a server's address or its key. */
export interface Protocol {
  /** Where model calls are posted, below the server's base URL. */
  readonly path: string;
  /** Builds the body of a model call. */
  readonly encode: (call: ModelRequest, target: Target) => JsonObject;
  /** Starts to decode one answer. */
  readonly makeDecoder: (writer: ItemWriter, options: DecoderOptions) => Decoder;
  readonly errors: ErrorReader;
  /** Whether the server divides an answer into items. If not, all of its text is one message. */
  readonly hasItems: boolean;
  /** Whether the server runs tools of its own, and takes their items back as input. */
  readonly hasHostedTools: boolean;
  /** Whether the only files that it can carry are PDFs. */
  readonly takesOnlyPdf: boolean;
  /** Whether the server can summarise its reasoning. */
  readonly hasReasoningSummaries: boolean;
}

/**
 * One model call, before it is encoded for a protocol.
 *
 * @example
 * ```ts
 * const toolNames = (request: ModelRequest) => request.functions.map(({ name }) => name);
 * ```
 */
export interface ModelRequest {
  /** The client's request, for its sampling and output settings. */
  readonly request: ResponseRequest;
  readonly context: ModelContext;
  readonly functions: ReadonlyArray<FunctionTool>;
  /** Tools that the upstream runs itself. */
  readonly hostedTools: ReadonlyArray<JsonObject>;
  /** Absent when the client left it to the server. */
  readonly choice?: ModelChoice;
  /**
   * Many servers ignore a `choice` of "none", so no tools are sent with it. This sends them all the
   * same, for a call that is worth making only while the server's cached prompt still applies.
   */
  readonly keepTools?: boolean;
  /**
   * For a request with both tools and a `text.format`, whose grammar would forbid every call. The
   * format is then described in the prompt, and is sent as well only once `choice` is "none".
   */
  readonly describeFormat?: boolean;
  /** @internal Whether the only tool is `read_tool_output`, which the client did not ask for. */
  readonly toolsAreOptional?: boolean;
  /** @internal What to say of the MCP servers. It joins the context as the call is sent. */
  readonly serverNotes?: string;
  /** What is left of the response's `max_output_tokens`. */
  readonly maxOutputTokens?: number;
}

/** `tool_choice` once MCP tools have become functions. */
export type ModelChoice =
  | "auto"
  | "none"
  | "required"
  | { readonly _tag: "Function"; readonly name: string }
  | { readonly _tag: "Hosted"; readonly choice: JsonObject };

/** The model that a call is encoded for. */
export interface Target extends Adapter {
  /** The upstream's name in the configuration. */
  readonly upstream: string;
  /** The server's own name for the model. */
  readonly model: string;
  readonly onEncoded?: (prompt: Prompt) => void;
}

/** What an encoder has put before the model, after every adaptation. */
export interface Prompt {
  readonly transcript: Transcript;
  /** The definitions of functions and of hosted tools. */
  readonly tools: ReadonlyArray<JsonObject>;
  /** A result of the transcript with any notes that the protocol adds to it. */
  readonly resultParts: (parts: ReadonlyArray<Part>) => ReadonlyArray<Part>;
}

export interface DecoderOptions {
  /** The upstream's name. It alone gets its signed reasoning back. */
  readonly issuer: string;
  /** The output limit that the call was sent with. */
  readonly tokenLimit: number;
  /** With `false`, the model's output is passed on as it came. */
  readonly repairs: boolean;
}

/** Reads the events of one answer, and writes the items that they describe. */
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

export interface ErrorReader {
  /** Reads the error in a body or an event. Inside a stream there is no `http` to go by. */
  readonly read: (
    payload: unknown,
    http?: { readonly status: number; readonly retryAfter?: string },
  ) => UpstreamError;
  /** Tells an error from the first output, since a call can be retried only before that. */
  readonly classify: (event: JsonObject) => EarlyEvent;
}

/** An event at the start of a stream. A preamble, such as a ping, is neither output nor error. */
export type EarlyEvent = "preamble" | "output" | { readonly errorPayload: JsonObject };
