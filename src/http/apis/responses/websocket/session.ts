// WebSocket mode: one socket carries many responses, each started by a `response.create` message.
import { type HttpApp, HttpServerRequest, HttpServerResponse } from "@effect/platform";
import { Deferred, Effect, ExecutionStrategy, Exit, Fiber, Option, Scope } from "effect";
import type { Caller } from "../../../../domain/caller.ts";
import { codeOf, type GatewayError, RequestError } from "../../../../domain/errors.ts";
import { isTerminal, type ResponseEvent } from "../../../../domain/responses/events.ts";
import { Gateway, type GatewayServices } from "../../../../pipeline/gateway/mod.ts";
import type { ForEachBatch } from "../../../../pipeline/gateway/open_response.ts";
import type { FindUnstored } from "../../../../pipeline/prepare/history/load.ts";
import {
  reserveNow,
  scopedReservation,
  withNewAccount,
} from "../../../../services/admission/in_flight.ts";
import { Config } from "../../../../services/config.ts";
import { makeIdleTimer } from "../../../../services/fibers.ts";
import { RequestSnapshot, withSnapshot } from "../../../../services/snapshots.ts";
import { authenticate } from "../../../transport/auth.ts";
import { observeMessage } from "../../../transport/observe.ts";
import { reportDefect } from "../../../transport/errors.ts";
import { parseJsonBody } from "../../../transport/request.ts";
import { KEEPALIVE_AFTER } from "../../../transport/sse.ts";
import type { WebSocketConnection } from "../../../transport/websocket/connection.ts";
import { acceptWebSocket } from "../../../transport/websocket/upgrade.ts";
import { type Lane, laneOf, makeLanes } from "./lanes.ts";
import { type CreateMessage, decodeCreateMessage, errorMessage, eventMessage } from "./messages.ts";
import { makeUnstoredResponses, type UnstoredResponses } from "./unstored_responses.ts";

const MAX_LIFETIME = "60 minutes";

const EXPIRED = new RequestError({
  code: "websocket_connection_limit_reached",
  message: `This socket has been open for ${MAX_LIFETIME}, its limit. Open a new one to continue.`,
});

const OTHER_TENANT = new RequestError({
  status: 401,
  code: "invalid_api_key",
  message: "The API keys have changed since this socket was opened. Open a new one.",
});

const BINARY_MESSAGE = new RequestError({
  code: "invalid_json",
  message: "The message is binary. Send JSON in a text message.",
});

const NOT_AN_UPGRADE = new RequestError({
  status: 405,
  code: "method_not_allowed",
  message: "Use POST to create a response, or open a WebSocket.",
});

/** 426 makes Codex fall back to HTTP at once, where 404 costs it seven attempts. */
const CANNOT_UPGRADE = new RequestError({
  status: 426,
  code: "websocket_not_supported",
  message: "The server that Sluice runs in cannot open a WebSocket. Use POST /v1/responses.",
});

/** Upgrades the request, and serves responses on the socket for as long as that is open. */
export const serveWebSocket: HttpApp.Default<GatewayError, GatewayServices> = Effect.gen(
  function* () {
    const { headers } = yield* HttpServerRequest.HttpServerRequest;
    if (headers.upgrade?.toLowerCase() !== "websocket") return yield* NOT_AN_UPGRADE;
    const caller = yield* authenticate;
    yield* (yield* Gateway).accepting;
    const connection = yield* acceptWebSocket(errorMessage);
    if (Option.isNone(connection)) return yield* CANNOT_UPGRADE;
    // A socket may be open for an hour, and each of its responses takes a snapshot of its own.
    yield* (yield* RequestSnapshot).release;
    yield* runSession(connection.value, caller);
    return HttpServerResponse.empty({ status: 101 });
  },
).pipe(Effect.scoped);

/** Answers messages until the peer leaves or the socket expires. Its responses end with it. */
const runSession = Effect.fnUntraced(
  function* (connection: WebSocketConnection, caller: Required<Caller>) {
    const unstored = yield* makeUnstoredResponses;
    const messageScopes = yield* Scope.fork(yield* Effect.scope, ExecutionStrategy.sequential);
    const lanes = yield* makeLanes;
    // Fails with the reason why no new message is accepted. Responses that were accepted run to
    // their end, because a client's retry could run a tool twice.
    const draining = yield* Deferred.make<never, GatewayError>();

    const refuse = Effect.fnUntraced(function* (error: GatewayError, lane: Lane) {
      yield* Effect.annotateLogs(Effect.logInfo("Refused a message."), "error", codeOf(error));
      yield* connection.send([errorMessage(error, lane)]);
      if (codeOf(error) === "shutting_down") yield* Deferred.fail(draining, error);
    });
    const atHandshake = yield* Config;
    /** A reload may have revoked the socket's key, or given it to another tenant. */
    const checkKey = authenticate.pipe(
      Effect.filterOrFail(({ tenant }) => tenant === caller.tenant, () => OTHER_TENANT),
      Effect.tapError((error) => Deferred.fail(draining, error)),
      Effect.unlessEffect(Effect.map(Config, (settings) => settings === atHandshake)),
    );
    const sendErrorsTo = (lane: Lane) => <R>(work: Effect.Effect<void, GatewayError, R>) =>
      work.pipe(
        Effect.catchAllDefect(reportDefect("A message crashed.")),
        Effect.catchAll((error) => refuse(error, lane)),
      );

    /** A message counts against `limits.inFlight` until it is refused or its response has ended. */
    const accept = Effect.fnUntraced(function* (text: string | null) {
      if (text === null) return yield* BINARY_MESSAGE;
      const scope = yield* Scope.fork(messageScopes, ExecutionStrategy.sequential);
      const release = Scope.close(scope, Exit.void);
      const reservation = yield* Scope.extend(scopedReservation, scope);
      // It cannot wait for room, since its text is in memory and not counted until then.
      const parse = parseJsonBody(text, (size) => reserveNow(reservation, size));
      const json = yield* Effect.onError(parse, () => release);
      const sendErrors = sendErrorsTo(laneOf(json));
      yield* Effect.gen(function* () {
        if (yield* Deferred.isDone(draining)) return yield* draining;
        const message = yield* decodeCreateMessage(json, caller);
        const respond = Effect.zipRight(checkKey, runResponse(message, connection, unstored)).pipe(
          withSnapshot,
          Effect.scoped,
          Effect.ensuring(release),
          sendErrors,
        );
        yield* lanes.add(message.lane, observeMessage("response.create", caller.tenant, respond));
      }).pipe(Effect.onError(() => release), sendErrors);
    });

    const drained = Effect.gen(function* () {
      const reason = yield* Effect.flip(draining);
      yield* lanes.idle;
      if (codeOf(reason) === EXPIRED.code) yield* connection.send([errorMessage(reason)]);
    });
    yield* Effect.forkScoped(Effect.delay(Deferred.fail(draining, EXPIRED), MAX_LIFETIME));
    yield* connection.receive.pipe(
      Effect.flatMap((text) => withNewAccount(caller.tenant)(accept(text))),
      sendErrorsTo(undefined),
      Effect.forever,
      Effect.forkScoped,
    );
    yield* Effect.race(connection.disconnected, drained);
  },
  Effect.scoped,
);

/** Runs one response and sends its events. It fails only if it has sent none. */
const runResponse = Effect.fnUntraced(
  function* (message: CreateMessage, connection: WebSocketConnection, unstored: UnstoredResponses) {
    const { lane, body, caller } = message;
    const { request, history, forEachBatch } = yield* message.generate
      ? (yield* Gateway).open(body, caller, { findUnstored: unstored.find, lane })
      : warmUp(message, unstored.find);

    const idle = yield* makeIdleTimer(KEEPALIVE_AFTER);
    let started = false;
    const send = (batch: ReadonlyArray<object>) => {
      idle.touch();
      return connection.send(batch.map((event) => eventMessage(event, lane)));
    };
    // An event and not a ping, because pings do not reset Codex's idle timer.
    const keepalives = yield* idle.elapsed.pipe(
      Effect.flatMap(() => send(started ? [{ type: "keepalive" }] : [])),
      Effect.forever,
      Effect.forkScoped,
    );

    const updateUnstored = (event: ResponseEvent | undefined) => {
      if (event?.type === "response.failed") unstored.evict(body.previous_response_id);
      if (event?.type !== "response.completed" && event?.type !== "response.incomplete") return;
      if (request.store === false) unstored.add(lane, history, event.response);
    };
    yield* forEachBatch((batch) => {
      started = true;
      // Before sending, since the client may continue the response at once in another lane.
      updateUnstored(batch.at(-1));
      return isTerminal(batch.at(-1))
        ? Effect.zipRight(Fiber.interrupt(keepalives), send(batch))
        : send(batch);
    });
  },
  Effect.scoped,
  (run, { body }, _, unstored) =>
    Effect.onError(run, () => Effect.sync(() => unstored.evict(body.previous_response_id))),
);

/** Answers `generate: false`: the request is checked, and completes unstored with no output. */
const warmUp = Effect.fnUntraced(function* (
  { body, caller }: CreateMessage,
  findUnstored: FindUnstored,
) {
  const checked = yield* (yield* Gateway).check({ ...body, store: false }, caller, {
    findUnstored,
  });
  const response = checked.starting;
  const completed = { status: "completed", completed_at: response.created_at } as const;
  const forEachBatch: ForEachBatch = (send) =>
    send([
      { type: "response.created", sequence_number: 0, response },
      { type: "response.in_progress", sequence_number: 1, response },
      { type: "response.completed", sequence_number: 2, response: { ...response, ...completed } },
    ]);
  return { ...checked, forEachBatch };
});
