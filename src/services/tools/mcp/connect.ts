import { Effect, type Scope } from "effect";
import { InFlight } from "../../admission/in_flight.ts";
import { Config } from "../../config.ts";
import type { Dial } from "./connection.ts";
import { messageGates } from "./message_limiter.ts";
import { makeNetwork } from "./network.ts";
import { makeRestarts } from "./stdio/restarts.ts";

/** Dials real servers. The MCP SDK is loaded with the first of them. */
export const dialer: Effect.Effect<Dial, never, Config | Scope.Scope> = Effect.gen(function* () {
  const { limits } = yield* Config;
  const network = yield* makeNetwork;
  const withBackoff = makeRestarts();
  const inFlight = yield* InFlight;
  // The pool forgets a connection at once, but its process takes a while to stop.
  const processes = yield* Effect.makeSemaphore(limits.stdioProcesses);
  const takeProcess = Effect.uninterruptibleMask((restore) =>
    Effect.zipRight(restore(processes.take(1)), Effect.addFinalizer(() => processes.release(1)))
  );
  return Effect.fnUntraced(function* ({ label, endpoint }) {
    const newGate = yield* messageGates(limits.messageSize, inFlight);
    if (endpoint._tag === "Stdio") {
      const { dialStdio } = yield* Effect.promise(() => import("./stdio/dial.ts"));
      yield* takeProcess;
      return yield* withBackoff(endpoint, dialStdio(label, endpoint, newGate()));
    }
    const { dialHttp } = yield* Effect.promise(() => import("./http/connect.ts"));
    return yield* dialHttp(endpoint, network, newGate);
  });
});
