// Chooses the transport for a server, and limits how many processes start and how often.
import { Clock, Deferred, Duration, Effect, Redacted, type Scope } from "effect";
import { digest } from "../../../domain/ids.ts";
import { makeTenantCache } from "../../../domain/tenant_cache.ts";
import type { StdioEndpoint } from "../../../domain/tools/mcp_server.ts";
import { InFlight } from "../../admission/in_flight.ts";
import { Config } from "../../config.ts";
import { type Connect, type Connection, McpError } from "./connection.ts";
import { type MessageLimiters, messageLimiters } from "./message_limiter.ts";
import { makeNegotiation } from "./negotiation.ts";
import { makeAccess } from "./network.ts";
import type { SdkConnection } from "./sdk_connection.ts";

/** Connects to real servers. Each transport, and the MCP SDK with it, loads on first use. */
export const makeConnect: Effect.Effect<Connect, never, Config | Scope.Scope> = Effect.gen(
  function* () {
    const { limits } = yield* Config;
    const accessFor = yield* makeAccess;
    const inFlight = yield* InFlight;
    const negotiationFor = makeNegotiation();
    const withBackoff = makeBackoffByCommand();
    // The pool has this limit too, but it does not count a process that is still stopping.
    const processes = yield* Effect.makeSemaphore(limits.stdioProcesses);
    const acquireProcessPermit = Effect.uninterruptibleMask((restore) =>
      Effect.zipRight(restore(processes.take(1)), Effect.addFinalizer(() => processes.release(1)))
    );

    return Effect.fnUntraced(function* (binding) {
      const { label, endpoint, tenant = "" } = binding;
      const limiters = yield* messageLimiters(limits.messageSize, inFlight, tenant);
      const negotiate = negotiationFor(binding);
      if (endpoint._tag === "Stdio") {
        const { connectStdio } = yield* Effect.promise(() => import("./stdio/connect.ts"));
        yield* acquireProcessPermit;
        const start = connectStdio(label, endpoint, limiters, negotiate);
        return withLimiters(yield* withBackoff(tenant, endpoint, start), limiters);
      }
      const { connectHttp } = yield* Effect.promise(() => import("./http.ts"));
      const access = yield* accessFor(binding, endpoint);
      const connection = yield* connectHttp(endpoint, access, limiters.makeLimiter, negotiate);
      return withLimiters(connection, limiters);
    });
  },
);

const withLimiters = (
  connection: Connection,
  { sincePause, duringCall }: MessageLimiters,
): Connection => ({
  ...connection,
  sincePause,
  request: (method, ...rest) => {
    const answer = connection.request(method, ...rest);
    return method === "tools/call" ? duringCall(answer) : answer;
  },
});

type Start = Effect.Effect<SdkConnection, McpError, Scope.Scope>;

/** What is known of the starts of one command. */
interface Backoff {
  readonly lock: Effect.Semaphore;
  failures?: Failures;
}

const MAX_BACKOFFS = 1000;

/**
 * Keeps a command that crashes from being started over and over. It is not a `Schedule`, because
 * nothing waits or retries: a start that comes too soon fails at once and says how long to wait.
 *
 * It backs off by command and not by connection, since each new conversation can ask for a process
 * of its own. It does so for each tenant, since one tenant's calls may be what crashes the command.
 */
const makeBackoffByCommand = () => {
  const backoffs = makeTenantCache<Backoff>(MAX_BACKOFFS);
  return (tenant: string, { command, args, cwd, env }: StdioEndpoint, start: Start) =>
    Effect.flatMap(Clock.currentTimeMillis, (now) => {
      const key = digest(JSON.stringify([command, args, cwd, Redacted.value(env)]));
      const backoff = backoffs.get(tenant, key) ?? { lock: Effect.unsafeMakeSemaphore(1) };
      backoffs.set(tenant, key, backoff);
      const attempt = tryStart(backoff, start);
      // After a recent failure, starts go one at a time, so that one more failure stops the rest.
      return isRecent(backoff.failures, now) ? backoff.lock.withPermits(1)(attempt) : attempt;
    });
};

const tryStart = Effect.fnUntraced(function* (backoff: Backoff, start: Start) {
  const previous = backoff.failures;
  const now = yield* Clock.currentTimeMillis;
  if (previous && now < previous.retryAt) return yield* tooSoon(previous, now);
  const recordFailure = (message: string) =>
    Effect.map(Clock.currentTimeMillis, (failedAt) => {
      // Processes that ran side by side and died together count as one failure.
      if (backoff.failures === previous) backoff.failures = addFailure(previous, message, failedAt);
    });

  const connection = yield* start.pipe(
    Effect.tapError(({ message }) => recordFailure(message)),
    // The caller's timeout arrives here as an interruption.
    Effect.onInterrupt(() => recordFailure("The server did not finish connecting.")),
  );
  yield* Deferred.await(connection.broken).pipe(
    Effect.flatMap(() => recordFailure(connection.closeReason())),
    Effect.interruptible,
    Effect.forkScoped,
  );
  return connection;
});

/** The consecutive failures of one command. */
interface Failures {
  readonly count: number;
  readonly lastMessage: string;
  readonly retryAt: number;
}

const MAX_BACKOFF_SECONDS = 30;

/** The count starts again when a command goes this long without failing. */
const RESET_AFTER_MILLIS = Duration.toMillis("1 minute");

const isRecent = (failures: Failures | undefined, now: number): boolean =>
  failures !== undefined && now < failures.retryAt + RESET_AFTER_MILLIS;

/** One failure may be an accident, so the delay starts with the second and then doubles. */
const addFailure = (previous: Failures | undefined, lastMessage: string, now: number): Failures => {
  const count = previous && isRecent(previous, now) ? previous.count + 1 : 1;
  const seconds = count === 1 ? 0 : Math.min(2 ** (count - 2), MAX_BACKOFF_SECONDS);
  return { count, lastMessage, retryAt: now + seconds * 1000 };
};

const tooSoon = ({ count, lastMessage, retryAt }: Failures, now: number) =>
  new McpError({
    reason: "Undelivered",
    message: `${lastMessage} It has failed ${count} times in a row, and will not be started ` +
      `again for ${Math.ceil((retryAt - now) / 1000)} s.`,
  });
