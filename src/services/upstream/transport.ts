// Carries requests to model servers, and hands back their bodies as they arrive.
import { Readable } from "node:stream";
import { Cause, Chunk, Deferred, Duration, Effect, Exit, Option, Scope, Stream } from "effect";
import { type Dispatcher, errors } from "undici";
import { type GatewayError, UpstreamError } from "../../domain/errors.ts";
import type { Halt } from "../../domain/halt.ts";
import type { HeaderMap } from "../../domain/headers.ts";
import { describeCause, quote } from "../../domain/text.ts";
import { Config } from "../config.ts";
import { makeOutbound } from "../outbound.ts";
import type { RequestBody, StreamedBody, WritePiece } from "./request_body.ts";

export interface Outgoing {
  /** The upstream's name, for messages. */
  readonly upstream: string;
  readonly url: URL;
  readonly headers: HeaderMap;
  /** JSON to POST. Without it the request is a GET. */
  readonly body?: RequestBody;
  readonly halt?: Halt;
}

/** Gives the pieces of a body that have come since it last ran. At the end it gives none. */
export type Read = Effect.Effect<ReadonlyArray<Uint8Array>, GatewayError>;

export interface Incoming {
  readonly status: number;
  readonly retryAfter?: string;
  readonly contentEncoding?: string;
  readonly read: Read;
}

/** Carries one request to a model server. */
export type Transport = (request: Outgoing) => Effect.Effect<Incoming, GatewayError, Scope.Scope>;

/** The code of an `UpstreamError` for a connection that could not be made or was lost. */
export const CONNECTION_FAILED = "upstream_connection_failed";

export const END_OF_BODY: Read = Effect.succeed([]);

/** A body whose first pieces have already been read. */
export const startingWith = (pieces: ReadonlyArray<Uint8Array>, rest: Read): Read => {
  let next: Read = Effect.sync(() => {
    next = rest;
    return pieces;
  });
  return Effect.suspend(() => next);
};

export const toStream = (body: Read): Stream.Stream<Uint8Array, GatewayError> => {
  const step = Effect.map(body, (pieces) => {
    const chunk = Chunk.unsafeFromArray(pieces);
    return pieces.length === 0 ? Option.none() : Option.some([chunk, undefined] as const);
  });
  return Stream.unfoldChunkEffect(undefined, () => step);
};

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

/** A server ends its body just after its last event. Waiting for that keeps the socket. */
const LINGER_MILLIS = 100;

export const httpTransport: Effect.Effect<Transport, never, Config | Scope.Scope> = Effect.gen(
  function* () {
    const { upstreamSilence } = (yield* Config).limits;
    // The defaults, which `fetch` also has, would end a long prefill at 300 s.
    const timeout = Duration.toMillis(upstreamSilence);
    const outbound = yield* makeOutbound({ headersTimeout: timeout, bodyTimeout: timeout });
    return (request) => dispatch(outbound(request.url), request, upstreamSilence);
  },
);

/**
 * Drives undici's callbacks directly. A Readable in between would cost a hop for each chunk, and
 * would drop the data that it holds when the connection is cut.
 */
const dispatch = Effect.fnUntraced(function* (
  agent: Dispatcher,
  { upstream, url, headers, body, halt }: Outgoing,
  timeout: Duration.Duration,
) {
  const toError = (cause: unknown) => toUpstreamError(upstream, cause, timeout);
  const head = yield* Deferred.make<Incoming, GatewayError>();
  let controller: Dispatcher.DispatchController | undefined;
  const buffer = makeBodyBuffer(() => controller?.resume());
  let state: "open" | "ended" | "aborted" = "open";

  const fail = (error: GatewayError) => {
    Deferred.unsafeDone(head, Effect.fail(error));
    buffer.end(error);
  };
  const abort = () => {
    if (state === "ended") return;
    state = "aborted";
    controller?.abort(new errors.RequestAbortedError());
  };

  if (halt?.error) return yield* Effect.fail(halt.error);
  const removeHaltListener = halt?.onStop(fail);
  yield* Scope.addFinalizerExit(yield* Effect.scope, (exit) =>
    Effect.sync(() => {
      removeHaltListener?.();
      if (state === "open" && Exit.isSuccess(exit)) setTimeout(abort, LINGER_MILLIS).unref();
      else abort();
    }));

  const method = body === undefined ? "GET" : "POST";
  const path = url.pathname + url.search;
  // A proxy agent writes into the headers that it is given.
  const sent = body !== undefined && "writeWith" in body
    ? {
      headers: { ...headers, "content-length": String(body.size) },
      body: yield* toReadable(body, fail),
    }
    : { headers: { ...headers }, body };
  const request = { origin: url.origin, path, method, ...sent };
  const handler: Dispatcher.DispatchHandler = {
    onRequestStart: (started) => {
      controller = started;
      if (state === "aborted") abort();
    },
    onResponseStart: (_, status, { "retry-after": retryAfter, "content-encoding": encoding }) => {
      if (status < 200) return;
      const incoming = {
        status,
        retryAfter: [retryAfter].flat()[0],
        contentEncoding: encoding?.toString(),
        read: buffer.read,
      };
      Deferred.unsafeDone(head, Effect.succeed(incoming));
    },
    onResponseData: (reading, piece) => {
      if (!buffer.add(piece)) reading.pause();
    },
    onResponseEnd: () => {
      state = "ended";
      const end = () => buffer.end();
      // A model call follows a probe at once, and undici frees the socket only a turn from now.
      if (method === "GET") setImmediate(() => setImmediate(end));
      else end();
    },
    onResponseError: (_, cause) => {
      state = "ended";
      fail(toError(cause));
    },
  };
  // It also throws for a header that it will not send, where others call the handler.
  yield* Effect.try({ try: () => agent.dispatch(request, handler), catch: toError });
  return yield* Deferred.await(head);
});

/** Stops writing when the scope closes. `onError` gets the error before undici can disguise it. */
const toReadable = Effect.fnUntraced(
  function* ({ writeWith }: StreamedBody, onError: (error: GatewayError) => void) {
    const wanted = yield* Effect.makeLatch();
    const readable = new Readable({
      objectMode: true,
      highWaterMark: 1,
      read: () => wanted.unsafeOpen(),
    });
    const write: WritePiece = (piece) =>
      Effect.suspend(() => {
        wanted.unsafeClose();
        readable.push(piece);
        return wanted.await;
      });
    yield* Scope.addFinalizer(yield* Effect.scope, Effect.sync(() => readable.destroy()));
    yield* wanted.whenOpen(writeWith(write)).pipe(
      Effect.tapError((error) => Effect.sync(() => onError(error))),
      Effect.matchCause({
        onSuccess: () => readable.push(null),
        onFailure: (cause) =>
          readable.destroy(new Error("The body broke off.", { cause: Cause.squash(cause) })),
      }),
      Effect.interruptible,
      Effect.forkScoped,
    );
    return readable;
  },
);

const toUpstreamError = (upstream: string, cause: unknown, timeout: Duration.Duration) =>
  cause instanceof errors.HeadersTimeoutError || cause instanceof errors.BodyTimeoutError
    ? new UpstreamError({
      status: 504,
      code: "upstream_timeout",
      message: `Upstream ${quote(upstream)} sent nothing for ${Duration.format(timeout)} ` +
        "(limits.upstreamSilence).",
    })
    : new UpstreamError({
      status: 502,
      code: CONNECTION_FAILED,
      message: `The connection to upstream ${quote(upstream)} failed: ${describeCause(cause)}.`,
    });

/** Reading pauses at this many unread bytes, so a slow client slows the server. */
const HIGH_WATER_MARK = 64 * 1024;

/** The unread part of a body, between a socket's callbacks and its one reader. */
interface BodyBuffer {
  /** Gives false if the socket should pause until `onDrain`. */
  readonly add: (piece: Uint8Array) => boolean;
  /** What has come is still read, and then the end or the error. Only the first call counts. */
  readonly end: (error?: GatewayError) => void;
  readonly read: Read;
}

export const makeBodyBuffer = (onDrain: () => void): BodyBuffer => {
  let pieces: Array<Uint8Array> = [];
  let unread = 0;
  let ending: Read | undefined;
  let wake: ((read: Read) => void) | undefined;

  // It looks again, since the reader may have been made to yield after it found nothing.
  const wait: Read = Effect.async((resume) => {
    if (pieces.length > 0 || ending !== undefined) resume(read);
    else wake = resume;
  });
  const read: Read = Effect.suspend(() => {
    if (pieces.length === 0) return ending ?? wait;
    const [taken, wasFull] = [pieces, unread >= HIGH_WATER_MARK];
    pieces = [];
    unread = 0;
    if (wasFull) onDrain();
    return Effect.succeed(taken);
  });
  // The reader runs after the socket's whole read, and so takes all of its pieces at once.
  const notify = () => {
    wake?.(read);
    wake = undefined;
  };

  return {
    add: (piece) => {
      if (ending === undefined) pieces.push(piece);
      notify();
      return (unread += piece.length) < HIGH_WATER_MARK;
    },
    end: (error) => {
      ending ??= error ? Effect.fail(error) : END_OF_BODY;
      notify();
    },
    read,
  };
};
