import { type Array, Effect } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import type { ResponseEvent } from "../../domain/responses/events.ts";
import type { ResponseRequest } from "../../domain/responses/request.ts";
import type { ResponseObject } from "../../domain/responses/response.ts";
import { Gateway } from "../../pipeline/gateway/mod.ts";
import { finalResponse, type ForEachBatch } from "../../pipeline/gateway/open_response.ts";
import type { ApprovalRequest, Approver } from "./approval.ts";

export const approvalRequestsOf = ({ output }: ResponseObject): ReadonlyArray<ApprovalRequest> =>
  output.filter((item) => item.type === "mcp_approval_request");

/** Runs a response, and another after each that asks for approval. Gives them all, in order. */
export const converse = (
  request: ResponseRequest,
  watch: (event: ResponseEvent) => void,
  approve: Approver | undefined,
): Effect.Effect<Array.NonEmptyReadonlyArray<ResponseObject>, GatewayError, Gateway> =>
  Effect.gen(function* () {
    const response = yield* respond(request, watch);
    const asked = approvalRequestsOf(response);
    if (response.status !== "completed" || asked.length === 0 || !approve) return [response];

    const input = yield* Effect.forEach(asked, (item) =>
      Effect.map(approve(item), (approved) => ({
        type: "mcp_approval_response",
        approval_request_id: item.id,
        approve: approved,
      })));
    const next = { ...request, input, previous_response_id: response.id };
    return [response, ...yield* converse(next, watch, approve)];
  });

const respond = Effect.fnUntraced(
  function* (request: ResponseRequest, watch: (event: ResponseEvent) => void) {
    const opened = yield* (yield* Gateway).open(request);
    const forEachBatch: ForEachBatch = (read) =>
      opened.forEachBatch((batch) =>
        Effect.zipRight(Effect.sync(() => batch.forEach(watch)), read(batch))
      );
    return yield* finalResponse({ ...opened, forEachBatch });
  },
  Effect.scoped,
);
