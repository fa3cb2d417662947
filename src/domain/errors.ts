// The gateway's errors, how each is sent over HTTP, and what may be logged of it.
import { Data } from "effect";
import type { Overflow } from "./protocols/refusals/overflow.ts";
import type { WireError } from "./responses/response.ts";
import { quote } from "./text.ts";

/**
 * Any error that a request or a response can fail with.
 * @example
 * ```ts
 * const report = (error: GatewayError) => Effect.logError(`${error._tag}: ${error.message}`);
 * ```
 */
export type GatewayError =
  | RequestError
  | UpstreamError
  | ListingError
  | UnavailableError
  | StoreError
  | InternalError
  | AfterToolError;

/**
 * The request cannot be served as it stands. `param` is the path of the field at fault.
 * @example
 * ```ts
 * const explain = (error: RequestError) => `${error.param ?? "request"}: ${error.message}`;
 * ```
 */
export class RequestError extends Data.TaggedError("RequestError")<{
  readonly code: string;
  readonly message: string;
  readonly param?: string;
  /** 400 by default. */
  readonly status?: number;
  /** The seconds to wait, when the same request may succeed later. */
  readonly retryAfter?: string;
}> {}

/**
 * The model server refused the call, broke off, or sent something unusable.
 * @example
 * ```ts
 * const busy = new UpstreamError({ status: 429, code: "rate_limit_exceeded", message: "Busy." });
 * ```
 */
export class UpstreamError extends Data.TaggedError("UpstreamError")<{
  readonly status: number;
  readonly code: string;
  readonly message: string;
  readonly retryAfter?: string;
  /** The sizes that a `context_length_exceeded` states. */
  readonly overflow?: Overflow;
}> {}

/**
 * An MCP server's tools could not be listed, which fails the request.
 * @example
 * ```ts
 * const warn = (error: ListingError) => Effect.logWarning(`${error.label}: ${error.reason}`);
 * ```
 */
export class ListingError extends Data.TaggedError("ListingError")<{
  readonly label: string;
  readonly reason: string;
  /** @internal */
  readonly advice?: string;
}> {
  override get message(): string {
    // The first two sentences are OpenAI's, which clients may match. The cause comes last, since it
    // may end with a command to copy.
    return `Error retrieving tool list from MCP server: ${quote(this.label)}. ` +
      `Http status code: 424 (Failed Dependency). ${
        this.advice ? `${this.advice} ` : ""
      }Cause: ${this.reason}`;
  }
}

/**
 * The gateway is at a limit, or is stopping.
 * @example
 * ```ts
 * const isWorthRetrying = (error: GatewayError) => error instanceof UnavailableError;
 * ```
 */
export class UnavailableError extends Data.TaggedError("UnavailableError")<{
  readonly code: string;
  readonly message: string;
}> {}

/**
 * The store could not be read or written.
 * @example
 * ```ts
 * const failedWrite = Effect.fail(new StoreError({ reason: "the disk is full" }));
 * ```
 */
export class StoreError extends Data.TaggedError("StoreError")<{ readonly reason: string }> {
  override get message(): string {
    return `The store failed: ${this.reason}.`;
  }
}

/**
 * Sluice met a defect. The details are logged, and are not sent to the client.
 * @example
 * ```ts
 * const shouldAlert = (error: GatewayError) => error instanceof InternalError;
 * ```
 */
export class InternalError extends Data.TaggedError("InternalError") {
  override readonly message = "Sluice failed unexpectedly. Its log has the cause.";
}

/**
 * The response failed after a tool ran, so sending the request again could repeat the tool.
 * @example
 * ```ts
 * const causeOf = (error: GatewayError) => error instanceof AfterToolError ? error.cause : error;
 * ```
 */
export class AfterToolError extends Data.TaggedError("AfterToolError")<{
  readonly responseId: string;
  readonly cause: GatewayError;
}> {
  override get message(): string {
    return `Response ${this.responseId} failed after a tool had run, and a changed request could run ` +
      `the tool again. Cause: ${this.cause.message}`;
  }
}

/**
 * The configuration cannot be used. The message names the key.
 * @example
 * ```ts
 * const report = (error: ConfigError) => Console.error(error.message);
 * const GatewayLive = Gateway.layer({ store: "sqlite:sluice.db" }).pipe(Layer.tapError(report));
 * ```
 */
export class ConfigError extends Data.TaggedError("ConfigError")<{ readonly message: string }> {}

export const notFound = (message: string): RequestError =>
  new RequestError({ status: 404, code: "not_found", message });

/** What stops a background response that a client has cancelled or deleted. */
export const CANCELLED = new RequestError({
  code: "cancelled",
  message: "The response was cancelled.",
});

export const isCancellation = (error: GatewayError): boolean =>
  error._tag === "RequestError" && error.code === CANCELLED.code;

export const CONTEXT_OVERFLOW = "context_length_exceeded";

/** Whether the model's server found a prompt too long, or seems to say so. */
export const isOverflow = (
  error: GatewayError,
): error is UpstreamError & ({ code: typeof CONTEXT_OVERFLOW } | { overflow: Overflow }) =>
  error._tag === "UpstreamError" &&
  (error.code === CONTEXT_OVERFLOW || error.overflow !== undefined);

/** An error as HTTP carries it. */
interface HttpError {
  readonly status: number;
  readonly error: WireError;
  readonly retryAfter?: string;
}

export const toHttpError = (error: GatewayError): HttpError => {
  const httpError = (status: number, code: string, param?: string, type = errorTypeOf(status)) => ({
    status,
    error: { message: error.message, type, param: param ?? null, code },
  });
  switch (error._tag) {
    case "RequestError": {
      const { status, code, param, retryAfter } = error;
      return { ...httpError(status ?? 400, code, param), retryAfter };
    }
    case "UpstreamError":
      return { ...httpError(error.status, error.code), retryAfter: error.retryAfter };
    case "ListingError":
      return httpError(424, "http_error", "tools", "external_connector_error");
    case "UnavailableError":
      return { ...httpError(503, error.code), retryAfter: "1" };
    case "StoreError":
      return { ...httpError(503, "store_unavailable"), retryAfter: "1" };
    case "InternalError":
      return httpError(500, "server_error");
    case "AfterToolError": {
      const { code, type } = toHttpError(error.cause).error;
      return httpError(424, code, undefined, type);
    }
  }
};

const errorTypeOf = (status: number): string =>
  status >= 500 ? "server_error" : status === 429 ? "rate_limit_error" : "invalid_request_error";

/** An error's code, made safe for logs and metrics. An upstream could put any text there. */
export const codeOf = (error: GatewayError): string => {
  const { code } = toHttpError(error).error;
  return /^[\w.-]{1,64}$/.test(code) ? code : "upstream_error";
};

/** Sluice writes the messages of these upstream errors itself, and quotes nothing in them. */
const SAFE_MESSAGE_CODES = ["upstream_connection_failed", "upstream_timeout", "empty_response"];

/**
 * Describes an error for a log or a trace. The message of a request error or an upstream error can
 * quote the prompt, so only the caller sees it.
 */
export const describeForLog = (error: GatewayError): string => {
  switch (error._tag) {
    case "AfterToolError":
      return describeForLog(error.cause);
    case "RequestError":
      return `The request was refused (${codeOf(error)}).`;
    case "UpstreamError":
      return SAFE_MESSAGE_CODES.includes(error.code)
        ? error.message
        : `The model server failed it with status ${error.status} (${codeOf(error)}).`;
    default:
      return error.message;
  }
};
