import { Clock, Duration, Effect, Redacted, type Scope } from "effect";
import { digest } from "../../../domain/ids.ts";
import type { StdioEndpoint } from "../../../domain/tools/mcp_server.ts";
import { InFlight } from "../../admission/in_flight.ts";
import { Config } from "../../config.ts";
import { type Dial, McpError } from "./connection.ts";
import { messageGates } from "./message_limiter.ts";
import { makeNetwork } from "./network.ts";
import type { LinkedConnection } from "./sdk_connection.ts";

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
      const { dialStdio } = yield* Effect.promise(() => import("./stdio/connect.ts"));
      yield* takeProcess;
      return yield* withBackoff(endpoint, dialStdio(label, endpoint, newGate()));
    }
    const { dialHttp } = yield* Effect.promise(() => import("./http/connect.ts"));
    return yield* dialHttp(endpoint, network, newGate);
  });
});

const LONGEST_WAIT_SECONDS = 30;

/** A command that goes this long without failing has a clean record again. */
const FORGIVEN_AFTER = Duration.toMillis("1 minute");

type Start = Effect.Effect<LinkedConnection, McpError, Scope.Scope>;

/** The failures in a row of one command. */
interface Streak {
  readonly count: number;
  readonly cause: string;
  readonly notBefore: number;
}

/** One failure may be chance, so the wait begins with the second. */
const extended = (streak: Streak | undefined, cause: string, now: number): Streak => {
  const count = streak && now < streak.notBefore + FORGIVEN_AFTER ? streak.count + 1 : 1;
  const seconds = count === 1 ? 0 : Math.min(2 ** (count - 2), LONGEST_WAIT_SECONDS);
  return { count, cause, notBefore: now + seconds * 1000 };
};

const tooSoon = ({ count, cause, notBefore }: Streak, now: number) =>
  new McpError({
    reason: "Undelivered",
    message: `${cause} It has failed ${count} times in a row, and will not be started again for ` +
      `${Math.ceil((notBefore - now) / 1000)} s.`,
  });

/** Spaces out the starts of one command. */
const makeBackoff = (): (start: Start) => Start => {
  const trial = Effect.unsafeMakeSemaphore(1);
  let streak: Streak | undefined;

  const attempt = Effect.fnUntraced(function* (start: Start) {
    const before = streak;
    const now = yield* Clock.currentTimeMillis;
    if (before && now < before.notBefore) return yield* tooSoon(before, now);
    // Processes that run side by side and die together count once.
    const failed = (cause: string) =>
      Effect.map(Clock.currentTimeMillis, (at) => {
        if (streak === before) streak = extended(before, cause, at);
      });

    const connection = yield* start.pipe(
      Effect.tapError(({ message }) => failed(message)),
      // This is how its time limit arrives.
      Effect.onInterrupt(() => failed("The server did not finish connecting.")),
    );
    yield* connection.broken.pipe(
      Effect.flatMap(() => failed(connection.whyClosed())),
      Effect.interruptible,
      Effect.forkScoped,
    );
    return connection;
  });

  // While a command is in doubt, one start at a time finds out for all who wait.
  return (start) =>
    Effect.flatMap(
      Clock.currentTimeMillis,
      (now) =>
        streak && now < streak.notBefore + FORGIVEN_AFTER
          ? trial.withPermits(1)(attempt(start))
          : attempt(start),
    );
};

/**
 * Keeps a command that crashes from being started over and over. It goes by the command, since
 * each new conversation can ask for a process of its own. Commands come only from the config.
 */
export const makeRestarts = (): (endpoint: StdioEndpoint, start: Start) => Start => {
  const backoffs = new Map<string, (start: Start) => Start>();
  return ({ command, args, cwd, env }, start) =>
    Effect.suspend(() => {
      const key = digest(JSON.stringify([command, args, cwd, Redacted.value(env)]));
      const backoff = backoffs.get(key) ?? makeBackoff();
      backoffs.set(key, backoff);
      return backoff(start);
    });
};
