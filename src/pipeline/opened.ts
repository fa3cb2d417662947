import { Chunk, Effect, Option, Stream } from "effect";
import type { GatewayError } from "../domain/errors.ts";
import type { ResponseEvent } from "../domain/wire/events.ts";
import type { ResponseRequest } from "../domain/wire/request.ts";
import type { ResponseObject } from "../domain/wire/response.ts";

/**
 * A request that has been checked. Unless it is for the background, nothing runs until its
 * events are read, which is done once.
 */
export interface OpenResponse {
  readonly request: ResponseRequest;
  /** The response before it has any output. */
  readonly starting: ResponseObject;
  /** The types of the request's tools that nothing here can run. */
  readonly ignoredTools: ReadonlyArray<string>;
  /**
   * A failure after the first event ends it with `response.failed`. Only a background response's
   * can fail later, if the response is deleted or the store stays out of reach.
   */
  readonly events: Stream.Stream<ResponseEvent, GatewayError>;
  /** Gives the typed error once `events` has ended with `response.failed`. */
  readonly failure: Effect.Effect<never, GatewayError>;
}

/** The response as its terminal event holds it, or for a background one as its first does. */
export const finalResponse = (
  { request, events }: OpenResponse,
): Effect.Effect<ResponseObject, GatewayError> =>
  (request.background
    ? Stream.runHead(events)
    : Stream.runLast(Stream.mapChunks(events, Chunk.takeRight(1)))).pipe(
      Effect.flatMap((last) =>
        Option.isSome(last) && "response" in last.value
          ? Effect.succeed(last.value.response)
          : Effect.dieMessage("A response ended with no terminal event.")
      ),
    );

/** The same, with a response that failed as its error. */
export const outcomeOf = (opened: OpenResponse): Effect.Effect<ResponseObject, GatewayError> =>
  Effect.flatMap(
    finalResponse(opened),
    (response) => response.status === "failed" ? opened.failure : Effect.succeed(response),
  );
