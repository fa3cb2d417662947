// Runs an approved call at most once. `execute` claims the call and runs it. Its result is stored
// from `budget`, so that the store never holds what an `afterExecute` stage has removed.
import { Effect, Option, Schedule, Scope } from "effect";
import type { StoreError } from "../../domain/errors.ts";
import { failedResult, isUnsent, RpcCode, type ToolResult } from "../../domain/tools/result.ts";
import type { TenantStore } from "../../services/store/contract.ts";
import { Store } from "../../services/store/store.ts";
import type { Returned } from "../events.ts";
import type { Job } from "../job.ts";
import { leasesInUse } from "./leases.ts";

const CUT_OFF = failedResult({
  _tag: "Protocol",
  code: RpcCode.connectionLost,
  message: "The approved call was cut off, and is not run again. Its outcome is unknown.",
});

/** The call may be running in another process, so the store is asked until it has a result. */
const UNTIL_DONE = Schedule.spaced("200 millis").pipe(
  Schedule.zipRight(Schedule.recurWhile(Option.isNone<ToolResult>)),
);

/** Runs an approved call, or gives the result of the request that has run it. */
export const runOnce = <E, R>(
  job: Job,
  approvalId: string,
  run: Effect.Effect<ToolResult, E, R>,
): Effect.Effect<ToolResult, E | StoreError, R | Store> =>
  Effect.flatMap(Store, (store) => {
    const { approvals } = store.forTenant(job.tenant);
    const attempt = Effect.uninterruptibleMask((restore) =>
      Effect.flatMap(approvals.claim(approvalId), (claim) => {
        switch (claim._tag) {
          case "Yours":
            return Effect.asSome(runClaimed(job, approvals, approvalId, restore(run)));
          case "Running":
            return Effect.succeedNone;
          case "Abandoned":
            return Effect.succeedSome(CUT_OFF);
          case "Done": {
            // Stages must not change a result twice. Format 1 holds results that none has seen.
            const { result } = claim;
            if (result.final) job.approvedResults.set(approvalId, () => Effect.succeed(result));
            return Effect.succeedSome(result);
          }
        }
      })
    );
    return Effect.map(Effect.repeat(attempt, UNTIL_DONE), Option.getOrThrow);
  });

const runClaimed = Effect.fnUntraced(function* <E, R>(
  job: Job,
  approvals: TenantStore["approvals"],
  id: string,
  run: Effect.Effect<ToolResult, E, R>,
): Effect.fn.Return<ToolResult, E, R | Store> {
  const orWarn = Effect.catchAll(({ message }: StoreError) =>
    Effect.logWarning(`The result of ${id} was not recorded. ${message}`)
  );
  const record = (result: ToolResult) => orWarn(approvals.recordResult(id, result));
  const holdLease = yield* leasesInUse;
  const returned = yield* holdLease({ kind: "approvals", tenant: job.tenant, id }).pipe(
    Effect.zipRight(run),
    Effect.scoped,
    Effect.onError(() => record(CUT_OFF)),
  );
  if (isUnsent(returned) && approvals.release) {
    yield* orWarn(approvals.release(id));
    return returned;
  }
  job.approvedResults.set(id, (result) => {
    job.approvedResults.delete(id);
    return record({ ...result, final: true }).pipe(Effect.as(result), Effect.uninterruptible);
  });
  // A stage may fail or drop the result, or the client may leave before it has come through.
  const ifLost = Effect.suspend(() => job.approvedResults.has(id) ? record(CUT_OFF) : Effect.void);
  yield* Scope.addFinalizer(job.scope, ifLost);
  return returned;
});

/** The result to go on with after `afterExecute`. That of an approved call is stored first. */
export const finalResult = (
  { approvedResults }: Job,
  { approvalId = "", result }: Returned,
): Effect.Effect<ToolResult> =>
  Effect.suspend(() => approvedResults.get(approvalId)?.(result) ?? Effect.succeed(result));
