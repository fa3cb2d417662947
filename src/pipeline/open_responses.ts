import { Deferred, Effect, Fiber, type Scope } from "effect";
import type { Limits } from "../domain/config/schema.ts";
import { type GatewayError, UnavailableError } from "../domain/errors.ts";

/** How long a shutdown waits for the last events to reach their clients. */
const FAREWELL = "2 seconds";

type Halt = Deferred.Deferred<never, GatewayError>;

/** The responses that are running. */
export interface OpenResponses {
  /** Counts a response until the scope closes and gives its halt, or refuses it. */
  readonly admit: (tenant: string) => Effect.Effect<Halt, GatewayError, Scope.Scope>;
  readonly shutdown: Effect.Effect<void>;
}

export const makeOpenResponses = ({ openResponses: limit }: Limits): Effect.Effect<OpenResponses> =>
  Effect.map(Effect.makeLatch(true), (noneOpen) => {
    const open = new Set<Halt>();
    let stopping: UnavailableError | undefined;

    const enter = (halt: Halt) =>
      Effect.suspend(() => {
        if (stopping) return Effect.fail(stopping);
        if (open.size >= limit) {
          const message = `Sluice has ${limit} responses open, its limit (limits.openResponses).`;
          return Effect.fail(new UnavailableError({ code: "overloaded", message }));
        }
        open.add(halt);
        noneOpen.unsafeClose();
        return Effect.void;
      });
    const leave = (halt: Halt) =>
      Effect.sync(() => {
        open.delete(halt);
        if (open.size === 0) noneOpen.unsafeOpen();
      });

    return {
      admit: () =>
        Effect.acquireRelease(Effect.tap(Deferred.make<never, GatewayError>(), enter), leave),
      shutdown: Effect.gen(function* () {
        if (stopping) return;
        const error = new UnavailableError({
          code: "shutting_down",
          message: "Sluice is stopping.",
        });
        stopping = error;
        yield* Effect.forEach([...open], (halt) => Deferred.fail(halt, error), { discard: true });
        // As a daemon, because an interruption reaches a fiber's children even during a finalizer.
        const farewell = Effect.timeoutOption(Effect.interruptible(noneOpen.await), FAREWELL);
        yield* Fiber.await(yield* Effect.forkDaemon(farewell));
      }),
    };
  });
