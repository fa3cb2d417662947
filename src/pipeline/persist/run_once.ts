import { Effect, Exit } from "effect";
import type { StoreError } from "../../domain/errors.ts";
import { failedResult, RpcCode, type ToolResult } from "../../domain/tools/result.ts";
import { RENEW_EVERY } from "../../services/store/lease.ts";
import { Store } from "../../services/store/store.ts";

const CUT_OFF = failedResult({
  _tag: "Protocol",
  code: RpcCode.connectionLost,
  message: "The approved call was cut off, and is not run again. Its outcome is unknown.",
});

/** The call may be running in another process. */
const ASK_AGAIN = "200 millis";

/** Runs an approved call if nothing ever has, and otherwise gives the result of that one run. */
export const runOnce = <E, R>(
  tenant: string,
  approvalId: string,
  run: Effect.Effect<ToolResult, E, R>,
): Effect.Effect<ToolResult, E | StoreError, R | Store> =>
  Effect.flatMap(Store, (store) => {
    const { approvals } = store.forTenant(tenant);
    const keepAlive = Effect.forever(
      Effect.delay(Effect.ignore(approvals.renew(approvalId)), RENEW_EVERY),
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
            return Effect.onExit(restore(Effect.raceFirst(run, keepAlive)), record);
          case "Running":
            return Effect.succeed(undefined);
          case "Abandoned":
            return Effect.succeed(CUT_OFF);
          case "Done":
            return Effect.succeed(claim.result);
        }
      })
    );
    return Effect.gen(function* () {
      for (;;) {
        const result = yield* attempt;
        if (result !== undefined) return result;
        yield* Effect.sleep(ASK_AGAIN);
      }
    });
  });
