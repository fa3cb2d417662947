import { Deferred, Effect, ExecutionStrategy, Exit, Scope } from "effect";
import type { Caller } from "../../../../domain/caller.ts";
import { codeOf, type GatewayError, RequestError } from "../../../../domain/errors.ts";
import type { GatewayServices } from "../../../../pipeline/gateway/mod.ts";
import { scopedReservation } from "../../../../services/admission/in_flight.ts";
import { parseBody } from "../../../transport/request_body.ts";
import type { Incoming, Link } from "../../../transport/websocket/connection.ts";
import { reportDefect } from "../errors.ts";
import { makeLanes } from "./lanes.ts";
import { logTurn } from "./log_turn.ts";
import { errorFrame, type Lane, laneOf, NOT_TEXT, readCreate } from "./messages.ts";
import { runTurn } from "./turn.ts";
import { makeChains } from "./unstored_responses.ts";

const LIFETIME = "60 minutes";

const EXPIRED = new RequestError({
  code: "websocket_connection_limit_reached",
  message: `This socket has been open for ${LIFETIME}, its limit. Open a new one to continue.`,
});

/** Answers a socket's messages until it is lost or has had its time. Its responses end with it. */
export const runSession = (
  link: Link,
  caller: Required<Caller>,
): Effect.Effect<void, never, GatewayServices> =>
  Effect.gen(function* () {
    const chains = yield* makeChains;
    const messages = yield* Scope.fork(yield* Effect.scope, ExecutionStrategy.sequential);
    const lanes = yield* makeLanes;
    // Why it takes no more work. What it has runs to its end, or a retry could repeat a tool.
    const retired = yield* Deferred.make<never, GatewayError>();

    const refuse = Effect.fnUntraced(function* (error: GatewayError, lane: Lane) {
      yield* Effect.annotateLogs(Effect.logInfo("Refused a message."), "error", codeOf(error));
      yield* link.send([errorFrame(error, lane)]);
      if (codeOf(error) === "shutting_down") yield* Deferred.fail(retired, error);
    });
    const answeringErrors = (lane: Lane) => <R>(work: Effect.Effect<void, GatewayError, R>) =>
      work.pipe(
        Effect.catchAllDefect(reportDefect("A message crashed.")),
        Effect.catchAll((error) => refuse(error, lane)),
      );

    /** The message is in flight until it is refused, or its response has ended. */
    const accept = Effect.fnUntraced(function* (text: Incoming) {
      if (text === null) return yield* NOT_TEXT;
      const held = yield* Scope.fork(messages, ExecutionStrategy.sequential);
      const release = Scope.close(held, Exit.void);
      const claim = yield* Scope.extend(scopedReservation, held);
      const message = yield* Effect.onError(parseBody(text, claim), () => release);
      const answered = answeringErrors(laneOf(message));
      yield* Effect.gen(function* () {
        if (yield* Deferred.isDone(retired)) return yield* retired;
        const create = yield* readCreate(message);
        const turn = Effect.ensuring(runTurn(create, { link, chains, caller }), release);
        yield* lanes.add(create.lane, logTurn(caller.tenant, answered(turn)));
      }).pipe(Effect.onError(() => release), answered);
    });

    const retire = Effect.gen(function* () {
      const why = yield* Effect.flip(retired);
      yield* lanes.idle;
      if (codeOf(why) === EXPIRED.code) yield* link.send([errorFrame(why)]);
    });
    yield* Effect.forkScoped(Effect.delay(Deferred.fail(retired, EXPIRED), LIFETIME));
    yield* link.receive.pipe(
      Effect.flatMap(accept),
      answeringErrors(undefined),
      Effect.forever,
      Effect.forkScoped,
    );
    yield* Effect.race(link.lost, retire);
  }).pipe(Effect.scoped);
