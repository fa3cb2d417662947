// Sluice asks a model server for no compression, but some proxies compress all that they carry.
import { Effect, Either, Runtime } from "effect";
import { type GatewayError, UpstreamError } from "../../domain/errors.ts";
import { describeCause, quote } from "../../domain/text.ts";
import { type Decompress, decompressorsFor, peek } from "../compression/mod.ts";
import { makeBodyBuffer, type Outgoing, type Read, type Transport } from "./transport.ts";

/** Makes a transport give every body uncompressed, piece by piece as it arrives. */
export const withDecompression = (transport: Transport): Transport => (request) =>
  Effect.flatMap(transport(request), (incoming) => {
    const { contentEncoding: encoding = "" } = incoming;
    // As in a browser, an unknown name, such as "none", is taken to mean no compression.
    const steps = decompressorsFor(encoding) ?? [];
    if (steps.length === 0) return Effect.succeed(incoming);
    const body = decompressed(incoming.read, steps, encoding, request);
    return Effect.map(body, (read) => ({ ...incoming, read }));
  });

/** How JSON and server-sent events begin. A proxy may decompress a body and keep its header. */
const PLAIN_START = /^\s*(data:|event:|:[ \n]|\{\s*")/;

async function* undo(body: AsyncIterable<Uint8Array>, steps: ReadonlyArray<Decompress>) {
  const { first, whole } = await peek(body);
  const isPlain = PLAIN_START.test(String.fromCharCode(...first.subarray(0, 16)));
  yield* isPlain ? whole : steps.reduce((bytes, step) => step(bytes, { live: true }), whole);
}

const decompressed = Effect.fnUntraced(function* (
  read: Read,
  steps: ReadonlyArray<Decompress>,
  encoding: string,
  { upstream, halt }: Outgoing,
) {
  const run = Runtime.runPromise(yield* Effect.runtime());
  // A lost connection is reported only after the decoder has given all that it holds.
  let lost: GatewayError | undefined;
  async function* received(): AsyncIterable<Uint8Array> {
    for (;;) {
      const next = await run(Effect.either(read));
      if (Either.isLeft(next)) lost = next.left;
      if (Either.isLeft(next) || next.right.length === 0) return;
      yield Buffer.concat(next.right);
    }
  }
  const pieces = undo(received(), steps);
  // This does not wait, since the decoder may be waiting for the socket, which is closed next.
  yield* Effect.addFinalizer(() => Effect.sync(() => void pieces.return().catch(() => undefined)));
  const nextPiece = Effect.tryPromise({
    try: () => pieces.next(),
    catch: (cause) => corruptBody(upstream, encoding, cause),
  });

  const hasRoom = yield* Effect.makeLatch(true);
  const buffer = makeBodyBuffer(() => hasRoom.unsafeOpen());
  const copy = Effect.gen(function* () {
    for (let next = yield* nextPiece; !next.done; next = yield* nextPiece) {
      if (halt?.error) return halt.error;
      if (!buffer.add(next.value)) hasRoom.unsafeClose();
      yield* hasRoom.await;
    }
    return lost;
  });
  yield* copy.pipe(Effect.merge, Effect.map(buffer.end), Effect.interruptible, Effect.forkScoped);
  return buffer.read;
});

const corruptBody = (upstream: string, encoding: string, cause: unknown) =>
  new UpstreamError({
    status: 502,
    code: "invalid_encoding",
    message: `The answer of upstream ${quote(upstream)} cannot be read as ${quote(encoding)}, ` +
      `its Content-Encoding: ${describeCause(cause)}.`,
  });
