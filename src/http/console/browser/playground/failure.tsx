// Why a turn failed, and what the user can do about it.
import type { VNode } from "preact";
import { ApiError, toError } from "../client.ts";
import { Notice } from "../components.tsx";
import { withoutRetryWarning } from "../format.ts";

/** An error as plain data, so that it can be saved. */
export interface Failure {
  readonly message: string;
  readonly code?: string;
  readonly param?: string | null;
  readonly status?: number;
}

export const toFailure = (cause: unknown): Failure =>
  cause instanceof ApiError
    ? { message: cause.message, code: cause.code, param: cause.param, status: cause.status }
    : { message: toError(cause).message };

/** Whether the gateway refused the answers to approval requests, and so ran none of the calls. */
export const refusesAnswers = ({ code, param }: Failure): boolean =>
  code === "approval_request_not_found" || (code === "invalid_value" && param === "tools");

const SHORTEN = "Edit the message to shorten it or to remove a file, or start over.";
const WAIT = "Wait a moment, and try again.";
const CHECK_MODEL_SERVER = "Check the model server under Status, and try again.";
const CHECK_MCP_SERVER =
  "Check that server under Status, or correct its URL or untick it under Settings, and try again.";
const CHOOSE_MODEL = "Choose another model under Settings, and try again.";

const ADVICE_BY_CODE = new Map([
  ["context_length_exceeded", SHORTEN],
  ["request_too_large", SHORTEN],
  ["file_too_large", "Edit the message, and remove that file."],
  ["history_too_large", "Start over to go on."],
  ["model_not_found", CHOOSE_MODEL],
  ["http_error", CHECK_MCP_SERVER],
  ["address_not_allowed", "Remove that server under Settings, or have its host put in allowNet."],
  ["insufficient_quota", "Try again once the quota has been renewed or raised."],
  ["rate_limit_exceeded", WAIT],
  ["overloaded", WAIT],
  ["shutting_down", WAIT],
  ["store_unavailable", "Check that Sluice can reach its database, and try again."],
]);

const adviceFor = (failure: Failure): string => {
  const { code, param, status } = failure;
  if (code === undefined) return "Check your connection to Sluice, and try again.";
  if (refusesAnswers(failure)) return "Deny the call, or send a new message to go on without it.";
  const known = ADVICE_BY_CODE.get(code);
  if (known !== undefined) return known;
  if (param?.startsWith("tools")) {
    return "Untick or remove that tool under Settings, and try again.";
  }
  if (status === 401 || status === 403) return "Check the model server's key in Sluice's config.";
  if (status === 404) return CHOOSE_MODEL;
  if (status === 429) return WAIT;
  return status !== undefined && status < 500
    ? "Edit the message or change the settings, and try again."
    : CHECK_MODEL_SERVER;
};

/** The gateway begins with OpenAI's words, whose status is not the MCP server's. */
const LISTING = /^Error retrieving tool list from MCP server: ('.*?')\. Http status .*? Cause: /;

const inPlainWords = (message: string): string =>
  withoutRetryWarning(message).replace(LISTING, "The tools of $1 could not be listed. ");

interface FailureProps {
  readonly failure: Failure;
  /** Advice is of no use once the conversation has gone on. */
  readonly advises: boolean;
}

export function FailureNotice({ failure, advises }: FailureProps): VNode {
  return (
    <Notice tone="bad">
      {failure.code && <code>{failure.code}</code>}
      <span>{inPlainWords(failure.message)}</span>
      {advises && <strong class="advice">{adviceFor(failure)}</strong>}
    </Notice>
  );
}
