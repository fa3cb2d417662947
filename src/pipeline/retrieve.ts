import { Effect } from "effect";
import type { StoreError } from "../domain/errors.ts";
import type { ResponseObject, WireError } from "../domain/wire/response.ts";
import type { TenantStore } from "../services/store/tenant_store.ts";

const ABANDONED: WireError = {
  type: "server_error",
  code: "response_abandoned",
  param: null,
  message: "The process that was running this response stopped. Its tools are not run again.",
};

/** A stored response. One whose process has died is marked as failed first. */
export const retrieve = (
  { responses }: TenantStore,
  id: string,
): Effect.Effect<ResponseObject | undefined, StoreError> =>
  Effect.gen(function* () {
    const stored = yield* responses.get(id);
    if (!stored?.abandoned) return stored?.response;
    const response = { ...stored.response, status: "failed", error: ABANDONED } as const;
    yield* responses.finish({ response, output: [], rounds: [] });
    return (yield* responses.get(id))?.response;
  });
