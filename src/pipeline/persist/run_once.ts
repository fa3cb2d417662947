import { Effect, Exit, Option, Schedule } from "effect";
import type { StoreError } from "../../domain/errors.ts";
import { failedResult, RpcCode, type ToolResult } from "../../domain/tools/result.ts";
import { RENEW_EVERY } from "../../services/store/contract.ts";
import { Store } from "../../services/store/store.ts";

const CUT_OFF = failedResult({
  _tag: "Protocol",
  code: RpcCode.connectionLost,
  message: "The approved call was cut off, and is not run again. Its outcome is unknown.",
});

/** The call may be running in another process, so the store is asked until it has a result. */
const UNTIL_DONE = Schedule.spaced("200 millis").pipe(
  Schedule.zipRight(Schedule.recurWhile(Option.isNone<ToolResult>)),
);

/** Runs an approved call at most once. A later request for it gets the result of that run. */
export const runOnce = <E, R>(
  tenant: string,
  approvalId: string,
  run: Effect.Effect<ToolResult, E, R>,
): Effect.Effect<ToolResult, E | StoreError, R | Store> =>
  Effect.flatMap(Store, (store) => {
    const { approvals } = store.forTenant(tenant);
    const renewLease = Effect.ignore(approvals.renew(approvalId)).pipe(
      Effect.schedule(Schedule.spaced(RENEW_EVERY)),
      Effect.zipRight(Effect.never),
    );
    const record = (exit: Exit.Exit<ToolResult, E>) =>
      approvals.recordResult(approvalId, Exit.getOrElse(exit, () => CUT_OFF)).pipe(
        Effect.catchAll(({ message }) =>
          Effect.logWarning(`The result of ${approvalId} was not recorded. ${message}`)
        ),
      );

    const attempt = Effect.uninterruptibleMask((restore) =>
      Effect.flatMap(approvals.claim(approvalId), (claim) => {
        switch (claim._tag) {
          case "Yours":
            return Effect.asSome(Effect.onExit(restore(Effect.raceFirst(run, renewLease)), record));
          case "Running":
            return Effect.succeedNone;
          case "Abandoned":
            return Effect.succeedSome(CUT_OFF);
          case "Done":
            return Effect.succeedSome(claim.result);
        }
      })
    );
    return Effect.map(Effect.repeat(attempt, UNTIL_DONE), Option.getOrThrow);
  });
