import {
  AfterToolError,
  CONTEXT_OVERFLOW,
  type GatewayError,
  isCancellation,
  toHttpError,
} from "../../../domain/errors.ts";
import type { ResponseObject, WireError } from "../../../domain/responses/response.ts";
import type { Outcome } from "../../events.ts";
import type { Job } from "../../job.ts";
import { toSeconds } from "./response.ts";

/** The fields in which a response says how it ended. */
export const finalFields = (
  job: Job,
  outcome: Outcome,
  { ranTool, now }: { readonly ranTool: boolean; readonly now: number },
): Partial<ResponseObject> => {
  switch (outcome._tag) {
    case "Completed":
      return { status: "completed", completed_at: toSeconds(now) };
    case "Incomplete":
      return { status: "incomplete", incomplete_details: { reason: outcome.reason } };
    case "Failed":
      return isCancellation(outcome.error)
        ? { status: "cancelled" }
        : { status: "failed", error: wireError(job, outcome.error, ranTool) };
  }
};

/** The error in a form that a client will not retry, if a retry could repeat a tool. */
export const markIfToolRan = (job: Job, cause: GatewayError, ranTool: boolean): GatewayError =>
  ranTool ? new AfterToolError({ responseId: job.id, cause }) : cause;

const wireError = (job: Job, cause: GatewayError, ranTool: boolean): WireError => {
  const { error } = toHttpError(markIfToolRan(job, cause, ranTool));
  const { noRetryCode } = job.client;
  // A client reacts to an overflow by compacting, which it must still do.
  const keepsCode = !ranTool || error.code === CONTEXT_OVERFLOW;
  return keepsCode || noRetryCode === undefined ? error : { ...error, code: noRetryCode };
};
