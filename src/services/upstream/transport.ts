import { Effect, type Scope } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import type { Halt } from "../../domain/halt.ts";
import type { HeaderMap } from "../../domain/headers.ts";

export interface Outgoing {
  /** The upstream's name, for messages. */
  readonly upstream: string;
  readonly url: URL;
  readonly headers: HeaderMap;
  /** JSON to POST. Without it the request is a GET. */
  readonly body?: string;
  readonly halt?: Halt;
}

/** Gives the pieces of a body that have come since it last ran. At the end it gives none. */
export type Read = Effect.Effect<ReadonlyArray<Uint8Array>, GatewayError>;

export interface Incoming {
  readonly status: number;
  readonly retryAfter?: string;
  readonly read: Read;
}

/** Carries one request to a model server. */
export type Transport = (request: Outgoing) => Effect.Effect<Incoming, GatewayError, Scope.Scope>;

/** The code of an `UpstreamError` for a connection that could not be made or was lost. */
export const CONNECTION_FAILED = "upstream_connection_failed";

/** Reads a body as text, stopping once it has `limit` bytes. */
export const readText = Effect.fnUntraced(
  function* (read: Read, limit: number): Effect.fn.Return<string, GatewayError> {
    const pieces: Array<Uint8Array> = [];
    for (let size = 0; size < limit;) {
      const more = yield* read;
      if (more.length === 0) break;
      for (const piece of more) {
        pieces.push(piece);
        size += piece.length;
      }
    }
    return Buffer.concat(pieces).toString();
  },
);
