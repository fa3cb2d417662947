import { CONTEXT_OVERFLOW, UpstreamError } from "../errors.ts";
import {
  asArray,
  asNumber,
  asObject,
  asString,
  isObject,
  type JsonObject,
  parseJson,
} from "../json.ts";
import { abbreviate, redact } from "../text.ts";
import type { Outcome } from "./events.ts";
import { finishReasonOf, outcomeFor } from "./finish_reasons.ts";
import type { EarlyEvent, ErrorReader } from "./protocol.ts";
import { guessOverflow } from "./refusals/guess_overflow.ts";
import { isOverflowMessage, readOverflow } from "./refusals/overflow.ts";

const MAX_MESSAGE_LENGTH = 2000;

/** Whether an event or a body is an error, in any of the forms that servers give one. */
export const isErrorPayload = (payload: JsonObject): boolean => {
  const { error, type, object, base_resp, choices, code, detail } = payload;
  if (Boolean(error) || type === "error" || object === "error") return true;
  if (isObject(base_resp)) return Boolean(base_resp.status_code);
  // Proxies and web frameworks send a message alone, with a code that is not one of success.
  const hasFailingCode = Boolean(code) && code !== "0" && code !== 200 && code !== "200";
  return choices == null && type === undefined && (hasFailingCode || Boolean(detail)) &&
    messageOf(payload) !== "";
};

/** MiniMax answers 200, with a code of its own in `base_resp`. These are their HTTP statuses. */
const MINIMAX_STATUSES: ReadonlyMap<unknown, number> = new Map([
  [1002, 429],
  [1004, 401],
  [1008, 402],
  [1026, 400],
  [1027, 400],
  [2013, 400],
]);

/**
 * Reads the error in a model server's body or event, whichever way it is wrapped. Without an HTTP
 * `status` (inside a stream) it takes the one that the error names.
 */
export const readUpstreamError: ErrorReader["read"] = (payload, http) => {
  const outer = asObject(Array.isArray(payload) ? payload[0] : payload);
  const error = isObject(outer.error) ? outer.error : outer;
  const message = abbreviate(messageOf(payload), MAX_MESSAGE_LENGTH) || "It gave no reason.";
  const code = asString(error.code);
  if (code === CONTEXT_OVERFLOW || isOverflowMessage(message)) {
    const overflow = readOverflow(message, error);
    return new UpstreamError({ status: 400, code: CONTEXT_OVERFLOW, message, overflow });
  }
  const named = http?.status ?? asNumber(error.status_code) ?? asNumber(error.code) ??
    MINIMAX_STATUSES.get(asObject(outer.base_resp).status_code) ??
    (code === "rate_limit_exceeded" ? 429 : 502);
  const status = Number.isInteger(named) && named >= 400 && named < 600 ? named : 502;
  return new UpstreamError({
    status,
    // Clients cannot read a numeric code.
    code: abbreviate(code) || (status === 429 ? "rate_limit_exceeded" : "upstream_error"),
    message,
    retryAfter: http?.retryAfter,
    overflow: guessOverflow(status, `${message}\n${code}\n${asString(error.type)}`),
  });
};

/** The outcome of a round whose stream holds an error. */
export const failedWith = (payload: unknown): Outcome => ({
  _tag: "Failed",
  error: readUpstreamError(payload),
});

const messageOf = (payload: unknown, depth = 0): string => {
  if (typeof payload === "string") return payload.trim();
  if (depth > 4) return "";
  if (Array.isArray(payload)) return messageOf(payload[0], depth + 1);
  if (!isObject(payload)) return "";
  const own = messageOf(payload.error ?? payload.message ?? payload.detail, depth + 1) ||
    validationMessage(payload.msg, payload.loc) || asString(asObject(payload.base_resp).status_msg);
  // OpenRouter buries the provider's own error here.
  const raw = asString(asObject(payload.metadata).raw) || sentenceIn(payload.param);
  return raw === "" ? own : `${own}: ${messageOf(parseJson(raw), depth + 1) || raw}`;
};

/** Xiaomi's message is always "Param Incorrect", and its reason is where a field's name belongs. */
const sentenceIn = (param: unknown): string => asString(param).includes(" ") ? asString(param) : "";

/** Servers built on FastAPI give the field's path beside the message. */
const validationMessage = (message: unknown, path: unknown): string =>
  Array.isArray(path)
    ? `${asString(message)}: ${path.map((step) => asNumber(step) ?? asString(step)).join(".")}`
    : asString(message);

const RESPONSES_PREAMBLE = /^(response\.(created|queued|in_progress)|ping|keepalive)$/;

const classify: ErrorReader["classify"] = (event) => {
  const { type, choices } = event;
  const response = asObject(event.response);
  const hasOutput = asArray(choices).map(asObject).some(choiceHasOutput) ||
    [event, response].some(({ output }) => asArray(output).length > 0);
  if (hasOutput) return "output";
  if (type === "response.failed") return { errorPayload: response };
  if (isErrorPayload(event)) return { errorPayload: event };
  const choice = asObject(asArray(choices)[0]);
  if (choice.error) return { errorPayload: choice };
  const reason = finishReasonOf(choice);
  if (reason !== "") return classifyEnding(outcomeFor(reason, false));
  return Array.isArray(choices) || RESPONSES_PREAMBLE.test(asString(type)) ? "preamble" : "output";
};

/** Gemini sends a signature in `extra_content` even with a call that it could not make. */
const NOT_OUTPUT = ["role", "extra_content"];

const choiceHasOutput = ({ delta, message }: JsonObject): boolean =>
  Object.entries(asObject(delta ?? message)).some(([field, value]) =>
    !NOT_OUTPUT.includes(field) && (Array.isArray(value) ? value.length > 0 : Boolean(value))
  );

/** A finish reason that means failure, with no output before it, is an error like any other. */
const classifyEnding = (outcome: Outcome): EarlyEvent =>
  outcome._tag === "Failed" && outcome.error._tag === "UpstreamError"
    ? { errorPayload: { code: outcome.error.code, message: outcome.error.message } }
    : "output";

/** Chat Completions and Responses share one reader, since servers mix their error forms. */
export const openAiErrorReader: ErrorReader = { read: readUpstreamError, classify };

/** The model server's answer cannot be used, for a reason that Sluice found. */
export const brokenUpstream = (message: string, code = "upstream_error"): UpstreamError =>
  new UpstreamError({ status: 502, code, message });

export const withFields = (
  { status, code, message, retryAfter, overflow }: UpstreamError,
  fields: Partial<Pick<UpstreamError, "code" | "message" | "overflow">>,
): UpstreamError => new UpstreamError({ status, code, message, retryAfter, overflow, ...fields });

export const withoutSecrets = (
  error: UpstreamError,
  secrets: ReadonlyArray<string>,
): UpstreamError => withFields(error, { message: redact(error.message, secrets) });
