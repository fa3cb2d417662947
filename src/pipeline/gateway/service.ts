import type { Effect, Scope, Stream } from "effect";
import type { Caller } from "../../domain/caller.ts";
import type { GatewayError } from "../../domain/errors.ts";
import type { JsonObject } from "../../domain/json.ts";
import type { ResponseEvent } from "../../domain/responses/events.ts";
import type { ResponseObject } from "../../domain/responses/response.ts";
import type { CheckedRequest, OpenResponse } from "./open_response.ts";

/** What the `Gateway` tag stands for. */
export interface GatewayService {
  /** @internal Checks a request. Closing the scope stops its model call and its tools. */
  readonly open: (
    request: unknown,
    caller?: Caller,
  ) => Effect.Effect<OpenResponse, GatewayError, Scope.Scope>;
  /** @internal Checks a request whose words are still to come, and runs nothing. */
  readonly check: (
    request: unknown,
    caller?: Caller,
  ) => Effect.Effect<CheckedRequest, GatewayError>;
  /** The events of a background response after a `sequence_number`, and then live to its end. */
  readonly resume: (
    id: string,
    after: number,
    caller?: Caller,
  ) => Effect.Effect<Stream.Stream<ResponseEvent, GatewayError>, GatewayError>;
  /** Stops a background response, and gives it as it ended. */
  readonly cancel: (id: string, caller?: Caller) => Effect.Effect<ResponseObject, GatewayError>;
  /** Answers as `POST /v1/responses/compact` does. */
  readonly compact: (request: unknown, caller?: Caller) => Effect.Effect<JsonObject, GatewayError>;
  /** Estimates the tokens of a request's prompt. */
  readonly countTokens: (request: unknown, caller?: Caller) => Effect.Effect<number, GatewayError>;
  /** @internal Fails once `drain` or `shutdown` has begun. */
  readonly accepting: Effect.Effect<void, GatewayError>;
  /** Refuses new responses, and waits up to `limits.drain` for the open ones to end. */
  readonly drain: Effect.Effect<void>;
  /** @internal Refuses new responses and fails the open ones. The Layer's finalizer does this too. */
  readonly shutdown: Effect.Effect<void>;
}
