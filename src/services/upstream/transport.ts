import { Effect, type Scope, Stream } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import type { HeaderMap } from "../../domain/headers.ts";

export interface Outgoing {
  /** The upstream's name, for messages. */
  readonly upstream: string;
  readonly url: URL;
  readonly headers: HeaderMap;
  /** JSON to POST. Without it the request is a GET. */
  readonly body?: string;
  readonly halt: Effect.Effect<never, GatewayError>;
}

export interface Incoming {
  readonly status: number;
  readonly retryAfter?: string;
  readonly body: Stream.Stream<Uint8Array, GatewayError>;
}

/** Carries one request to a model server. */
export type Transport = (request: Outgoing) => Effect.Effect<Incoming, GatewayError, Scope.Scope>;

/** The code of an `UpstreamError` for a connection that could not be made or was lost. */
export const CONNECTION_FAILED = "upstream_connection_failed";

/** Reads a body as text, stopping once it has `limit` bytes. */
export const readText = (
  body: Incoming["body"],
  limit: number,
): Effect.Effect<string, GatewayError> =>
  Effect.suspend(() => {
    const pieces: Array<Uint8Array> = [];
    let size = 0;
    return Stream.runForEachWhile(body, (piece) => {
      pieces.push(piece);
      size += piece.length;
      return Effect.succeed(size < limit);
    }).pipe(Effect.map(() => Buffer.concat(pieces).toString()));
  });
