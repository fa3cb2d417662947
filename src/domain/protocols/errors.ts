import { CONTEXT_OVERFLOW, UpstreamError } from "../errors.ts";
import { asNumber, asObject, asString, isObject, type JsonObject, parseJson } from "../json.ts";
import { abbreviate, redact } from "../text.ts";
import { isOverflowMessage, readOverflow } from "./overflow.ts";

const MESSAGE_LENGTH = 2000;

/** Whether an event or a body is an error, in any of the forms that servers give one. */
export const isErrorPayload = ({ error, type, object }: JsonObject): boolean =>
  Boolean(error) || type === "error" || object === "error";

/**
 * Reads the error in a model server's body or event, whichever way it is wrapped. Without an HTTP
 * `status` (inside a stream) it takes the one that the error names.
 */
export const readUpstreamError = (
  payload: unknown,
  http?: { readonly status: number; readonly retryAfter?: string },
): UpstreamError => {
  const outer = asObject(Array.isArray(payload) ? payload[0] : payload);
  const error = isObject(outer.error) ? outer.error : outer;
  const message = abbreviate(messageOf(payload), MESSAGE_LENGTH) || "It gave no reason.";
  const code = asString(error.code);
  if (code === CONTEXT_OVERFLOW || isOverflowMessage(message)) {
    const overflow = readOverflow(message, error);
    return new UpstreamError({ status: 400, code: CONTEXT_OVERFLOW, message, overflow });
  }
  const named = http?.status ?? asNumber(error.status_code) ?? asNumber(error.code) ??
    (code === "rate_limit_exceeded" ? 429 : 502);
  const status = Number.isInteger(named) && named >= 400 && named < 600 ? named : 502;
  return new UpstreamError({
    status,
    // Clients cannot read a numeric code.
    code: abbreviate(code) || (status === 429 ? "rate_limit_exceeded" : "upstream_error"),
    message,
    retryAfter: http?.retryAfter,
  });
};

const messageOf = (payload: unknown, depth = 0): string => {
  if (typeof payload === "string") return payload.trim();
  if (depth > 4) return "";
  if (Array.isArray(payload)) return messageOf(payload[0], depth + 1);
  if (!isObject(payload)) return "";
  const own = messageOf(payload.error ?? payload.message ?? payload.detail, depth + 1) ||
    validationMessage(payload.msg, payload.loc);
  // OpenRouter buries the provider's own error here.
  const raw = asString(asObject(payload.metadata).raw);
  return raw === "" ? own : `${own}: ${messageOf(parseJson(raw), depth + 1) || raw}`;
};

/** Servers built on FastAPI give the field's path beside the message. */
const validationMessage = (message: unknown, path: unknown): string =>
  Array.isArray(path) ? `${asString(message)}: ${path.map(asString).join(".")}` : asString(message);

/** The model server's answer cannot be used, for a reason that Sluice found. */
export const brokenUpstream = (message: string, code = "upstream_error"): UpstreamError =>
  new UpstreamError({ status: 502, code, message });

export const withoutSecrets = (
  { status, code, message, retryAfter, overflow }: UpstreamError,
  secrets: ReadonlyArray<string>,
): UpstreamError =>
  new UpstreamError({ status, code, retryAfter, overflow, message: redact(message, secrets) });
