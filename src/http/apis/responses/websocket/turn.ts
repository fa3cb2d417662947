import { Effect } from "effect";
import type { Caller } from "../../../../domain/caller.ts";
import type { GatewayError } from "../../../../domain/errors.ts";
import type { ResponseEvent } from "../../../../domain/responses/events.ts";
import { Gateway, type GatewayServices } from "../../../../pipeline/gateway/mod.ts";
import { makeIdleTimer } from "../../../../services/fibers.ts";
import { KEEPALIVE_AFTER } from "../../../transport/sse.ts";
import type { Link } from "../../../transport/websocket/connection.ts";
import { type Create, eventFrame, headersFor } from "./messages.ts";
import type { Chains } from "./unstored_responses.ts";
import { warmUp } from "./warm_up.ts";

export interface Connection {
  readonly link: Link;
  readonly chains: Chains;
  readonly caller: Required<Caller>;
}

/** Runs one response and sends its events. It fails only if it has sent none. */
export const runTurn = (
  create: Create,
  { link, chains, caller: opener }: Connection,
): Effect.Effect<void, GatewayError, GatewayServices> =>
  Effect.gen(function* () {
    const { lane, body } = create;
    const caller = { ...opener, headers: headersFor(create, opener.headers) };
    const gateway = yield* Gateway;
    const { request, history, forEachBatch } = yield* create.generate
      ? gateway.open(body, caller, chains.history)
      : warmUp(gateway, body, caller, chains.history);

    // Pings do not reset Codex's idle timer.
    const silence = yield* makeIdleTimer(KEEPALIVE_AFTER);
    let started = false;
    const send = (batch: ReadonlyArray<object>) => {
      silence.touch();
      return link.send(batch.map((event) => eventFrame(event, lane)));
    };
    yield* silence.elapsed.pipe(
      Effect.flatMap(() => send(started ? [{ type: "keepalive" }] : [])),
      Effect.forever,
      Effect.forkScoped,
    );

    /** Before the client hears of the end, since it may go on at once in another lane. */
    const noteEnd = (event: ResponseEvent | undefined) => {
      if (event?.type === "response.failed") chains.evict(body.previous_response_id);
      if (event?.type !== "response.completed" && event?.type !== "response.incomplete") return;
      if (request.store === false) chains.keep(lane, history, event.response);
    };
    yield* forEachBatch((batch) => {
      started = true;
      noteEnd(batch.at(-1));
      return send(batch);
    });
  }).pipe(
    Effect.scoped,
    Effect.onError(() => Effect.sync(() => chains.evict(create.body.previous_response_id))),
  );
