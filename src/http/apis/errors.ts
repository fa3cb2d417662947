// OpenAI's shape for an error, and what the translated APIs share in rewording one.
import { RequestError, toHttpError } from "../../domain/errors.ts";
import { HOW_TO_FIT } from "../../pipeline/fit_context/window.ts";
import type { ErrorFormat } from "../transport/errors.ts";
import { HOW_TO_SHORTEN } from "../transport/request.ts";

export const openAiErrors: ErrorFormat = (cause) => {
  const { error } = toHttpError(cause);
  // OpenAI gives no code for an id that it does not know.
  return { body: { error: { ...error, code: error.code === "not_found" ? null : error.code } } };
};

/** Replaces the advice that only a client of the Responses API could follow. */
export const withPlainAdvice = (message: string): string =>
  [HOW_TO_SHORTEN, HOW_TO_FIT].reduce(
    (text, advice) => text.replace(advice, "Send fewer messages."),
    message,
  );

export const reworded = (
  { code, status, retryAfter, param }: RequestError,
  words: Pick<RequestError, "message" | "param">,
): RequestError => new RequestError({ code, status, retryAfter, param, ...words });
