import { Effect, Option, Stream } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import type { ResponseEvent } from "../../domain/responses/events.ts";
import type { ResponseObject } from "../../domain/responses/response.ts";
import type { PreparedRequest } from "../job.ts";
import { startingResponse } from "../stages/emit/response.ts";

/** Passes each batch of a response's events to `f`, until they end. No batch is empty. */
export type ForEachBatch = (
  f: (batch: ReadonlyArray<ResponseEvent>) => Effect.Effect<void>,
) => Effect.Effect<void, GatewayError>;

/** What is known of a request once it has been checked. */
export interface CheckedRequest extends Pick<PreparedRequest, "request" | "history"> {
  /** The response before it has any output. */
  readonly starting: ResponseObject;
  /** The types of the request's tools that nothing here can run. */
  readonly ignoredTools: ReadonlyArray<string>;
}

export const toCheckedRequest = (prepared: PreparedRequest): CheckedRequest => ({
  request: prepared.request,
  history: prepared.history,
  starting: startingResponse(prepared),
  ignoredTools: prepared.tools.ignored,
});

/** Its events can be read once. Unless it is in the background, it starts only then. */
export interface OpenResponse extends CheckedRequest {
  /**
   * A failure after the first event ends it with `response.failed`. Only a background response's
   * can fail later, if the response is deleted or the store stays out of reach.
   */
  readonly events: Stream.Stream<ResponseEvent, GatewayError>;
  /** Reads the same events, at less cost for each batch than any way of running the Stream. */
  readonly forEachBatch: ForEachBatch;
  /** Gives the typed error once `events` has ended with `response.failed`. */
  readonly failure: Effect.Effect<never, GatewayError>;
}

/** Runs a response to its end. A background response is returned at once, as queued. */
export const finalResponse = Effect.fnUntraced(function* (
  { request, events, forEachBatch }: OpenResponse,
): Effect.fn.Return<ResponseObject, GatewayError> {
  let event: ResponseEvent | undefined;
  if (request.background) event = Option.getOrUndefined(yield* Stream.runHead(events));
  else yield* forEachBatch((batch) => Effect.sync(() => event = batch.at(-1)));
  return event && "response" in event
    ? event.response
    : yield* Effect.dieMessage("A response ended with no terminal event.");
});

/** Like `finalResponse`, but a failed response is an error. */
export const outcomeOf = (opened: OpenResponse): Effect.Effect<ResponseObject, GatewayError> =>
  Effect.flatMap(
    finalResponse(opened),
    (response) => response.status === "failed" ? opened.failure : Effect.succeed(response),
  );
