import { Data } from "effect";
import type { Overflow } from "./protocols/overflow.ts";
import type { WireError } from "./responses/response.ts";
import { quote } from "./text.ts";

/** The request cannot be served as it stands. `param` is the path of the field at fault. */
export class RequestError extends Data.TaggedError("RequestError")<{
  readonly code: string;
  readonly message: string;
  readonly param?: string;
  /** 400 by default. */
  readonly status?: number;
  /** In seconds, for a request that is refused only for now. */
  readonly retryAfter?: string;
}> {}

export const notFound = (message: string): RequestError =>
  new RequestError({ status: 404, code: "not_found", message });

/** The model server refused the call, broke off, or sent something unusable. */
export class UpstreamError extends Data.TaggedError("UpstreamError")<{
  readonly status: number;
  readonly code: string;
  readonly message: string;
  readonly retryAfter?: string;
  /** The sizes that a `context_length_exceeded` states. */
  readonly overflow?: Overflow;
}> {}

/** An MCP server's tools could not be listed, which fails the request. */
export class ListingError extends Data.TaggedError("ListingError")<{
  readonly label: string;
  readonly reason: string;
}> {
  override get message(): string {
    // The first two sentences are OpenAI's, which clients may match.
    return `Error retrieving tool list from MCP server: ${quote(this.label)}. ` +
      `Http status code: 424 (Failed Dependency). Cause: ${this.reason}`;
  }
}

/** The gateway is at a limit, or is stopping. */
export class UnavailableError extends Data.TaggedError("UnavailableError")<{
  readonly code: string;
  readonly message: string;
}> {}

/** The store could not be read or written. */
export class StoreError extends Data.TaggedError("StoreError")<{ readonly reason: string }> {
  override get message(): string {
    return `The store failed: ${this.reason}.`;
  }
}

/** A defect. It is logged, and its details stay off the wire. */
export class InternalError extends Data.TaggedError("InternalError") {
  override readonly message = "Sluice failed unexpectedly. Its log has the cause.";
}

/** The response failed after a tool ran, so sending the request again could repeat the tool. */
export class AfterToolError extends Data.TaggedError("AfterToolError")<{
  readonly responseId: string;
  readonly cause: GatewayError;
}> {
  override get message(): string {
    return `Response ${this.responseId} failed after a tool had run, and a retry could run ` +
      `the tool again. Cause: ${this.cause.message}`;
  }
}

export type GatewayError =
  | RequestError
  | UpstreamError
  | ListingError
  | UnavailableError
  | StoreError
  | InternalError
  | AfterToolError;

/** What stops a background response that a client has cancelled or deleted. */
export const CANCELLED = new RequestError({
  code: "cancelled",
  message: "The response was cancelled.",
});

export const isCancellation = (error: GatewayError): boolean =>
  error._tag === "RequestError" && error.code === CANCELLED.code;

/** The configuration cannot be used. The message names the key. */
export class ConfigError extends Data.TaggedError("ConfigError")<{ readonly message: string }> {}

export const CONTEXT_OVERFLOW = "context_length_exceeded";

/** Whether the model's server found a prompt too long. */
export const isOverflow = (
  error: GatewayError,
): error is UpstreamError & { readonly code: typeof CONTEXT_OVERFLOW } =>
  error._tag === "UpstreamError" && error.code === CONTEXT_OVERFLOW;

/** An error as HTTP carries it. */
export interface HttpError {
  readonly status: number;
  readonly error: WireError;
  readonly retryAfter?: string;
}

export const toHttpError = (error: GatewayError): HttpError => {
  const refusal = (status: number, code: string, param?: string, type = typeOf(status)) => ({
    status,
    error: { message: error.message, type, param: param ?? null, code },
  });
  switch (error._tag) {
    case "RequestError":
      return {
        ...refusal(error.status ?? 400, error.code, error.param),
        retryAfter: error.retryAfter,
      };
    case "UpstreamError":
      return { ...refusal(error.status, error.code), retryAfter: error.retryAfter };
    case "ListingError":
      return refusal(424, "http_error", "tools", "external_connector_error");
    case "UnavailableError":
      return { ...refusal(503, error.code), retryAfter: "1" };
    case "StoreError":
      return { ...refusal(503, "store_unavailable"), retryAfter: "1" };
    case "InternalError":
      return refusal(500, "server_error");
    case "AfterToolError": {
      const { code, type } = toHttpError(error.cause).error;
      return refusal(424, code, undefined, type);
    }
  }
};

const typeOf = (status: number): string =>
  status >= 500 ? "server_error" : status === 429 ? "rate_limit_error" : "invalid_request_error";

// What may be said of an error in a log or a trace. Its message is for the caller alone, since a
// model server's refusal or a complaint about a field can quote the prompt.

/** An upstream chooses its own codes, and could put anything there. */
export const codeOf = (error: GatewayError): string => {
  const { code } = toHttpError(error).error;
  return /^[\w.-]{1,64}$/.test(code) ? code : "upstream_error";
};

/** The upstream failures that Sluice words itself, with nothing that the server sent. */
const IN_OUR_WORDS = ["upstream_connection_failed", "upstream_timeout", "empty_response"];

export const describeForLog = (error: GatewayError): string => {
  switch (error._tag) {
    case "AfterToolError":
      return describeForLog(error.cause);
    case "RequestError":
      return `The request was refused (${codeOf(error)}).`;
    case "UpstreamError":
      return IN_OUR_WORDS.includes(error.code)
        ? error.message
        : `The model server failed it with status ${error.status} (${codeOf(error)}).`;
    default:
      return error.message;
  }
};
