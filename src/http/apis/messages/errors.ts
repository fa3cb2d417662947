// Errors in Anthropic's shape, and in the terms of a Messages request.
import { formatPath, type Path } from "../../../domain/decode.ts";
import { CONTEXT_OVERFLOW, type GatewayError, toHttpError } from "../../../domain/errors.ts";
import type { HeaderMap } from "../../../domain/headers.ts";
import type { Typed } from "../../../domain/responses/fields.ts";
import type { ErrorFormat } from "../../transport/errors.ts";
import { reworded, withPlainAdvice } from "../errors.ts";

/** Whether a request comes from a client of Anthropic's API. */
export const isAnthropicRequest = (
  { url, headers }: { readonly url: string; readonly headers: HeaderMap },
): boolean => "anthropic-version" in headers || /^[^?]*\/v1\/messages(?:$|[/?])/.test(url);

const ERROR_TYPES: Readonly<Record<number, string>> = {
  401: "authentication_error",
  403: "permission_error",
  404: "not_found_error",
  413: "request_too_large",
  429: "rate_limit_error",
  503: "overloaded_error",
  504: "timeout_error",
  529: "overloaded_error",
};

/** The body of an HTTP error, and the data of an `error` event. */
export const errorBody = (error: GatewayError, requestId: string): Typed => {
  const { status } = toHttpError(error._tag === "AfterToolError" ? error.cause : error);
  const type = ERROR_TYPES[status] ?? (status >= 500 ? "api_error" : "invalid_request_error");
  return { type: "error", error: { type, message: messageOf(error) }, request_id: requestId };
};

/** Claude Code compacts only for an HTTP status, so it is made to ask again and get one. */
export const errorEventForClaudeCode = (error: GatewayError, requestId: string): Typed => {
  const body = errorBody(error, requestId);
  return toHttpError(error).error.code === CONTEXT_OVERFLOW
    ? { ...body, error: { type: "api_error", message: messageOf(error) } }
    : body;
};

export const anthropicErrors = (requestId: string): ErrorFormat => (error) => {
  const { status } = toHttpError(error);
  // Claude Code would send a request with a wrong key for three minutes.
  const isFinal = status < 500 && ![408, 409, 429].includes(status);
  return {
    body: errorBody(error, requestId),
    headers: isFinal ? { "x-should-retry": "false" } : undefined,
  };
};

/** An overflow starts with Anthropic's words for one, which make Claude Code compact. */
const messageOf = (error: GatewayError): string => {
  const isOverflow = (error._tag === "RequestError" || error._tag === "UpstreamError") &&
    error.code === CONTEXT_OVERFLOW;
  const message = withPlainAdvice(error.message);
  if (!isOverflow) return message;
  const own = /about (?<prompt>\d+) tokens.*window is (?<window>\d+)/.exec(error.message)?.groups;
  const { prompt, window } = (error._tag === "UpstreamError" ? error.overflow : own) ?? {};
  const sizes = prompt && window ? `: ${prompt} tokens > ${window} maximum` : "";
  return `prompt is too long${sizes}. ${message}`;
};

/** Where each input item and tool of the Responses request came from. */
export type Origins = Readonly<Record<"input" | "tools", ReadonlyArray<Path>>>;

const FIELDS: Readonly<Record<string, string>> = {
  input: "messages",
  instructions: "system",
  max_output_tokens: "max_tokens",
};

/** Makes an error about the Responses request name the field that the client sent. */
export const inOwnFields = (origins: Origins) => (error: GatewayError): GatewayError => {
  if (error._tag !== "RequestError" || error.param === undefined) return error;
  const translated = error.param;
  const [, list, index] = /^(input|tools)\[(\d+)\]/.exec(translated) ?? [];
  const path = list === "input" || list === "tools" ? origins[list][Number(index)] : undefined;
  const param = path ? formatPath(path) : FIELDS[translated] ?? translated;
  const renamed = error.message.replace(`'${translated}'`, () => `'${param}'`)
    .replace("function call output with call_id", "the tool_result with tool_use_id")
    .replace("there is no 'server_url'", "'mcp_servers' has none of that name");
  const message = path && !renamed.includes(`'${param}'`) ? `${param}: ${renamed}` : renamed;
  return reworded(error, { param, message });
};
