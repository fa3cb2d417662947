import { Deferred, Effect, type Scope } from "effect";
import { Gateway } from "../pipeline/gateway/mod.ts";
import { runDetached } from "../services/fibers.ts";

const SIGNALS = ["SIGINT", "SIGTERM"] as const;

/**
 * If SIGTERM is what closes the scope, open responses first get time to end. A second signal cuts
 * that short, and a person's Ctrl-C skips it.
 */
export const drainOnSigterm: Effect.Effect<void, never, Gateway | Scope.Scope> = Effect.gen(
  function* () {
    const gateway = yield* Gateway;
    const hurried = yield* Deferred.make<void>();
    let terminated = false;
    const onSignal = (signal: NodeJS.Signals) => {
      if (terminated || signal !== "SIGTERM") Deferred.unsafeDone(hurried, Effect.void);
      else terminated = true;
    };
    yield* Effect.acquireRelease(
      Effect.sync(() => SIGNALS.forEach((signal) => process.on(signal, onSignal))),
      () => Effect.sync(() => SIGNALS.forEach((signal) => process.off(signal, onSignal))),
    );
    const drain = Effect.interruptible(Effect.race(gateway.drain, Deferred.await(hurried)));
    yield* Effect.addFinalizer(() => terminated ? runDetached(drain) : Effect.void);
  },
);
