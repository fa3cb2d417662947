// Remembers which of the servers that a request can do without are down, and tries them again in
// the background, so that requests do not wait for them.
import { Clock, Context, Duration, Effect, FiberSet, Redacted, Schedule, type Scope } from "effect";
import { LRUCache } from "lru-cache";
import { DEFAULT_TENANT } from "../../../domain/caller.ts";
import { digest } from "../../../domain/ids.ts";
import { abbreviate, quote } from "../../../domain/text.ts";
import type { Binding } from "../../../domain/tools/mcp_server.ts";
import { withNewAccount } from "../../admission/in_flight.ts";
import { type McpError, timedOut } from "./connection.ts";
import { ServerVersions } from "./server_versions.ts";

/** How long a request waits for a server that is not known to be down, or that it has to use. */
const FULL_WAIT = Duration.seconds(10);
/** How long it waits for one that was down when the retries were paused. */
const SHORT_WAIT = Duration.seconds(2);
/** The retries pause when no request has wanted the server for this long. */
const IDLE_MILLIS = Duration.toMillis("5 minutes");
/** Callers' headers are part of a key, so the number of keys needs a bound. */
const MAX_OUTAGES = 256;

/** The delay doubles up to a cap. That is lower after a 401, since a sign-in may come at any moment. */
const BACK_OFF = Schedule.identity<McpError>().pipe(
  Schedule.intersect(Schedule.count),
  Schedule.addDelay(([{ code }, retries]) =>
    Duration.seconds(Math.min(2 ** (retries + 1), code === 401 ? 5 : 30))
  ),
  Schedule.jittered,
);

interface Outage {
  error: McpError;
  wantedAt: number;
  isRetrying: boolean;
}

/**
 * Runs `list`, or fails at once with the server's last error if it is being retried. With
 * `isNeeded`, the server is asked even then.
 */
type ListUnlessDown = <A>(
  binding: Binding,
  list: Effect.Effect<A, McpError>,
  isNeeded: boolean,
) => Effect.Effect<A, McpError>;

/** Outside a gateway, nothing is remembered. */
export class Outages extends Context.Reference<Outages>()("sluice/Outages", {
  defaultValue: (): ListUnlessDown => (_, list) => within(FULL_WAIT, list),
}) {}

export const makeOutages: Effect.Effect<ListUnlessDown, never, Scope.Scope> = Effect.gen(
  function* () {
    const outages = new LRUCache<string, Outage>({ max: MAX_OUTAGES });
    // A retry outlives the request that began it, and must not have its span or its log's fields.
    const fork = yield* FiberSet.makeRuntime();
    const versions = yield* ServerVersions;

    const recordUp = (key: string, binding: Binding) =>
      Effect.suspend(() =>
        outages.delete(key) ? Effect.logInfo(`${nameOf(binding)} is available again.`) : Effect.void
      );

    const retry = (key: string, binding: Binding, outage: Outage, list: List) => {
      const isWanted = Effect.map(
        Clock.currentTimeMillis,
        (now) => outage.isRetrying = now - outage.wantedAt < IDLE_MILLIS,
      );
      // A server that a reload has changed or removed must not be started again.
      const forgetIfOutdated = Effect.map(versions.unused(binding), () => outages.delete(key));
      return Effect.zipRight(list, recordUp(key, binding)).pipe(
        withNewAccount(binding.tenant ?? DEFAULT_TENANT),
        Effect.tapError((error) => Effect.sync(() => outage.error = error)),
        // A request may have reached the server in the meantime.
        Effect.when(() => outages.peek(key) === outage),
        Effect.retry({ schedule: BACK_OFF, while: () => isWanted }),
        Effect.delay("1 second"),
        Effect.ignore,
        Effect.raceFirst(forgetIfOutdated),
      );
    };

    const recordDown = Effect.fnUntraced(
      function* (key: string, binding: Binding, error: McpError, list: List) {
        const wantedAt = yield* Clock.currentTimeMillis;
        const known = outages.get(key);
        if (known?.isRetrying) return;
        const outage = { error, wantedAt, isRetrying: true };
        outages.set(key, outage);
        fork(retry(key, binding, outage, list));
        if (known) return;
        yield* Effect.logWarning(
          `${nameOf(binding)} is unavailable, so requests go on without it: ` +
            abbreviate(error.message, 1000),
        );
      },
    );

    return Effect.fnUntraced(function* (binding, list, isNeeded) {
      const key = keyOf(binding);
      const outage = outages.get(key);
      if (outage) outage.wantedAt = yield* Clock.currentTimeMillis;
      if (outage?.isRetrying && !isNeeded) return yield* outage.error;
      return yield* Effect.tapBoth(within(outage && !isNeeded ? SHORT_WAIT : FULL_WAIT, list), {
        onSuccess: () => recordUp(key, binding),
        onFailure: (error) => recordDown(key, binding, error, list),
      });
    });
  },
);

type List = Effect.Effect<unknown, McpError>;

const within = <A>(duration: Duration.Duration, list: Effect.Effect<A, McpError>) =>
  Effect.timeoutFail(list, {
    duration,
    onTimeout: () => timedOut(`The server did not list its tools in ${Duration.format(duration)}.`),
  });

/** As the connections are kept apart, except that a new conversation need not find out for itself. */
const keyOf = ({ perConversation, poolKey, version, tenant, endpoint }: Binding): string =>
  perConversation
    ? digest(JSON.stringify([
      version,
      tenant,
      endpoint._tag === "Http" && Object.entries(Redacted.value(endpoint.headers)).sort(),
    ]))
    : poolKey;

const nameOf = ({ label, configKey = label, tenant }: Binding): string =>
  `MCP server ${quote(configKey)}${tenant === undefined ? "" : ` of tenant ${quote(tenant)}`}`;
