import { Effect } from "effect";
import type { Caller } from "../../../../domain/caller.ts";
import type { GatewayError } from "../../../../domain/errors.ts";
import type { JsonObject } from "../../../../domain/json.ts";
import type { CheckedRequest, OpenResponse } from "../../../../pipeline/gateway/open_response.ts";
import type { GatewayService } from "../../../../pipeline/gateway/service.ts";
import type { FindUnstored } from "../../../../pipeline/prepare/history/load.ts";

/** Answers `generate: false`: the request is checked, and completes unstored with no output. */
export const warmUp = Effect.fnUntraced(function* (
  gateway: GatewayService,
  body: JsonObject,
  caller: Caller,
  findUnstored: FindUnstored,
): Effect.fn.Return<CheckedRequest & Pick<OpenResponse, "forEachBatch">, GatewayError> {
  const checked = yield* gateway.check({ ...body, store: false }, caller, findUnstored);
  const response = checked.starting;
  const completed = { status: "completed", completed_at: response.created_at } as const;
  return {
    ...checked,
    forEachBatch: (f) =>
      f([
        { type: "response.created", sequence_number: 0, response },
        { type: "response.in_progress", sequence_number: 1, response },
        { type: "response.completed", sequence_number: 2, response: { ...response, ...completed } },
      ]),
  };
});
