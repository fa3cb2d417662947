// One of the servers behind an upstream's name: how busy it is, and whether it is set aside.
import { Clock, Duration, Effect, Either, Queue, Schedule, type Scope } from "effect";
import { describeForLog, type GatewayError, UpstreamError } from "../../../domain/errors.ts";
import { quote } from "../../../domain/text.ts";
import { metrics } from "../../telemetry/metrics.ts";
import { fetchModels } from "../catalog.ts";
import type { Endpoint } from "../endpoint.ts";
import { CONNECTION_FAILED } from "../transport.ts";
import type { Candidate } from "./choice.ts";

const PROBE_MILLIS = 2000;
const MAX_REST = Duration.seconds(30);

const SILENT = new UpstreamError({
  status: 504,
  code: "upstream_timeout",
  message: "It has answered neither a call nor a request for its models.",
});

export interface Replica extends Candidate {
  readonly endpoint: Endpoint;
  /** Counts a call in its load until the scope closes. */
  readonly acquire: Effect.Effect<void, never, Scope.Scope>;
  readonly answered: Effect.Effect<void>;
  /** Keeps calls away from it until it answers a probe. */
  readonly setAside: (cause: UpstreamError) => Effect.Effect<void>;
}

/** Any tenant may read the metrics, so they name a replica by its `index` and not by its address. */
export const makeReplica = Effect.fnUntraced(function* (
  endpoint: Endpoint,
  index: number,
): Effect.fn.Return<Replica, never, Scope.Scope> {
  const url = new URL(endpoint.config.url);
  // The rest of a URL can hold a secret.
  const name = `Replica ${index} (${url.host}) of upstream ${quote(endpoint.name)}`;
  let load = 0;
  let isSetAside = false;
  /** How often it has been set aside since it last answered a call. */
  let failures = 0;
  const rests = yield* Queue.sliding<Duration.Duration>(1);
  /** When the first call began that it has not answered, if it has answered none since. */
  let silentSince: number | undefined;
  const calls = yield* Queue.sliding<void>(1);

  const setAside = (cause: UpstreamError) =>
    Effect.suspend(() => {
      if (isSetAside) return Effect.void;
      isSetAside = true;
      metrics.replicaFailures({ upstream: endpoint.name, replica: String(index) }, 1);
      Queue.unsafeOffer(rests, restAfter(cause, ++failures));
      return Effect.logWarning(`${name} is set aside. ${describeForLog(cause)}`);
    });
  const takeBack = Effect.suspend(() => {
    silentSince = undefined;
    if (!isSetAside) return Effect.void;
    isSetAside = false;
    return Effect.logInfo(`${name} gets calls again.`);
  });

  const probeAfterFailure = Effect.gen(function* () {
    yield* Effect.sleep(yield* Queue.take(rests));
    yield* Effect.ignore(Effect.retry(fetchModels(endpoint), {
      schedule: Schedule.spaced(PROBE_MILLIS),
      while: (error) => isSetAside && isDown(error),
    }));
    yield* takeBack;
  });
  // A server that hangs fails no call, if clients give up before `limits.upstreamSilence`.
  const probeAfterSilence = Effect.gen(function* () {
    yield* Effect.zipRight(Queue.take(calls), Effect.sleep(PROBE_MILLIS));
    const since = silentSince ?? Infinity;
    if (isSetAside || (yield* Clock.currentTimeMillis) - since < PROBE_MILLIS / 2) return;
    const probe = yield* Effect.either(fetchModels(endpoint));
    if (silentSince !== since) return;
    if (Either.isLeft(probe) && isDown(probe.left)) yield* setAside(SILENT);
    else silentSince = undefined;
  });
  for (const task of [probeAfterFailure, probeAfterSilence]) {
    yield* Effect.forkScoped(Effect.interruptible(Effect.forever(task)));
  }

  const begin = Effect.map(Clock.currentTimeMillis, (now) => {
    load++;
    silentSince ??= now;
    Queue.unsafeOffer(calls, undefined);
  });

  return {
    endpoint,
    url: url.href,
    get load() {
      return load;
    },
    get isSetAside() {
      return isSetAside;
    },
    acquire: Effect.acquireRelease(begin, () => Effect.sync(() => load--)),
    answered: Effect.suspend(() => {
      failures = 0;
      return takeBack;
    }),
    setAside,
  };
});

/** A server that has no list of models, or keeps it from this key, is up all the same. */
const isDown = (error: GatewayError) =>
  error._tag === "UpstreamError" && [502, 503, 504].includes(error.status);

/**
 * A broken server may still list its models, so each failure in a row doubles the wait for a probe.
 * One lost connection may be only a kept-alive socket that closed as it was reused.
 */
const restAfter = ({ code }: UpstreamError, failures: number): Duration.Duration =>
  code === CONNECTION_FAILED && failures === 1
    ? Duration.zero
    : Duration.min(Duration.seconds(2 ** failures), MAX_REST);
