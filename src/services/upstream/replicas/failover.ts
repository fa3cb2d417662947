// Sends a request to one replica after another, until one answers. An answer counts only from its
// first output, so no output and no tool call can come twice.
import { type Duration, Effect, Either, ExecutionStrategy, Exit, Scope } from "effect";
import { type GatewayError, UpstreamError } from "../../../domain/errors.ts";
import { asString } from "../../../domain/json.ts";
import { brokenUpstream } from "../../../domain/protocols/errors.ts";
import { PROTOCOLS } from "../../../domain/protocols/mod.ts";
import { isModelOutputError } from "../../../domain/protocols/refusals/model_output.ts";
import { wordingOf } from "../../../domain/protocols/refusals/wording.ts";
import { quote } from "../../../domain/text.ts";
import { readPreamble } from "../early_error.ts";
import type { Endpoint } from "../endpoint.ts";
import { CONNECTION_FAILED, END_OF_BODY, type Read, startingWith } from "../transport.ts";
import { rank } from "./choice.ts";
import type { Replica } from "./replica.ts";

type Send = Endpoint["send"];

/** What the console says in place of a connection's own error, which holds the server's address. */
const UNREACHABLE = brokenUpstream("The connection to the server failed.");

/** A replica's error, in place of an answer. */
interface Failure {
  readonly replica: Replica;
  readonly error: UpstreamError;
  /** Whether the replica had accepted the request. The error may then have no status of its own. */
  readonly isInStream?: boolean;
  /** The body, if that holds the error. */
  readonly body?: Read;
}

/**
 * Whose fault an error is. A request can provoke an `unclear` one, by its content or by being slow.
 * A `setup` error comes from a replica that lacks the model or has another key. If no replica
 * answers, the client gets the first kind in this list, which says the most about what to do next.
 */
const FAULTS = ["request", "unclear", "load", "replica", "setup"] as const;
type Fault = typeof FAULTS[number];

const faultOf = ({ error, isInStream }: Failure, model: string): Fault => {
  const { status, overflow } = error;
  if (overflow || isModelOutputError(error, wordingOf(error, model))) return "request";
  if (status === 429) return "load";
  if ([401, 403, 404].includes(status)) return "setup";
  if ([502, 503].includes(status) && !isInStream) return "replica";
  return status >= 500 || status === 408 ? "unclear" : "request";
};

/** Sends the requests of one call. Those with the same `key` go to the same replica. */
export const withFailover = (
  replicas: ReadonlyArray<Replica>,
  key: string,
  maxHold: Duration.Duration,
): Send => {
  const call: Call = { replicas, key, maxHold, refusedByAll: new Set() };
  return (...request) => sendInTurn(call, request);
};

interface Call {
  readonly replicas: ReadonlyArray<Replica>;
  readonly key: string;
  readonly maxHold: Duration.Duration;
  /** The statuses that no replica has done better on. A search for adaptations meets them often. */
  readonly refusedByAll: Set<number>;
}

const sendInTurn = Effect.fnUntraced(function* (
  { replicas, key, maxHold, refusedByAll }: Call,
  request: Parameters<Send>,
): Effect.fn.Return<Read, GatewayError, Scope.Scope> {
  const [, body, { observer } = {}] = request;
  const failures: Array<Failure & { readonly fault: Fault }> = [];
  const failedBy = (...faults: ReadonlyArray<Fault>) =>
    faults.flatMap((fault) => failures.filter((failure) => failure.fault === fault));

  for (const replica of rank(replicas, key)) {
    // One that is set aside may be slow to fail, so it is tried only if no other is running.
    if (replica.isSetAside && failedBy("load", "unclear").length > 0) break;
    if (replicas.length > 1) observer?.onReplica(replicas.indexOf(replica));
    const scope = yield* Scope.fork(yield* Effect.scope, ExecutionStrategy.sequential);
    const outcome = yield* Scope.extend(sendTo(replica, request, maxHold), scope);
    if (Either.isRight(outcome)) {
      yield* replica.answered;
      // The request was not at fault. But a replica that lacks one model may well serve others.
      for (const { replica, error } of failedBy("unclear", "setup")) {
        if (error.status !== 404) yield* replica.setAside(error);
      }
      return outcome.right;
    }
    const { error } = outcome.left;
    observer?.onError(error.code === CONNECTION_FAILED ? UNREACHABLE : error);
    yield* Scope.close(scope, Exit.fail(error));
    const fault = faultOf(outcome.left, asString(body?.model));
    failures.push({ ...outcome.left, fault });
    if (fault === "replica") yield* replica.setAside(error);
    if (fault === "request" || refusedByAll.has(error.status)) break;
  }

  for (const { error } of failedBy("unclear")) refusedByAll.add(error.status);
  const [chosen] = failedBy(...FAULTS);
  return chosen?.body ?? (yield* chosen?.error ?? Effect.dieMessage("An upstream has no replica."));
});

const sendTo = Effect.fnUntraced(
  function* (
    replica: Replica,
    request: Parameters<Send>,
    maxHold: Duration.Duration,
  ): Effect.fn.Return<Either.Either<Read, Failure>, GatewayError, Scope.Scope> {
    const { send, name, config, readError } = replica.endpoint;
    yield* replica.acquire;
    const body = yield* send(...request);
    const { path, errors } = PROTOCOLS[config.api];
    if (request[0] !== path) return Either.right(body);

    const preamble = yield* readPreamble(body, errors, maxHold);
    const { first, held, rest } = preamble;
    if (preamble.hasStalled) return yield* stalled(name);
    if (first === "output") return Either.right(startingWith(held, rest));
    const inStream = { replica, isInStream: true };
    if (first !== "preamble") {
      const error = readError(first.errorPayload);
      return Either.left({ ...inStream, error, body: startingWith(held, END_OF_BODY) });
    }
    // This fails if the connection was cut.
    yield* rest;
    const message = `Upstream ${quote(name)} ended its answer before any output.`;
    return Either.left({ ...inStream, error: brokenUpstream(message) });
  },
  (attempt, replica) =>
    Effect.catchTag(
      attempt,
      "UpstreamError",
      (error) => Effect.succeed(Either.left({ replica, error })),
    ),
);

const stalled = (upstream: string) =>
  new UpstreamError({
    status: 504,
    code: "upstream_timeout",
    message: `Upstream ${quote(upstream)} sent no output in time (limits.upstreamSilence).`,
  });
