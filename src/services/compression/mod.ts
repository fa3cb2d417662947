// Undoes the `Content-Encoding` of an HTTP body. Output is made only as it is read, so a reader
// that stops at its limit never expands more than that.
import { pipeline, type Transform } from "node:stream";
import zlib from "node:zlib";
import { unzstd } from "./zstd.ts";

type Bytes = AsyncIterable<Uint8Array>;

/**
 * Decompresses a body. One that is `live` is a stream of events, flushed after each of them. If it
 * is cut off, what came is still given, since its reader can tell that the last event is missing.
 */
export type Decompress = (body: Bytes, options: { readonly live: boolean }) => Bytes;

const { Z_SYNC_FLUSH, BROTLI_OPERATION_FLUSH } = zlib.constants;

const through = (create: (options: zlib.ZlibOptions) => Transform, flush: number): Decompress => {
  // An error also destroys the last stream, whose reader gets it.
  const ignore = () => undefined;
  return (body, { live }) => pipeline(body, create(live ? { finishFlush: flush } : {}), ignore);
};

const gunzip = through(zlib.createGunzip, Z_SYNC_FLUSH);

/** Gives the first piece of a body, and then the whole body with that piece in it. */
export const peek = async (body: Bytes): Promise<{ first: Uint8Array; whole: Bytes }> => {
  const rest = body[Symbol.asyncIterator]();
  const next = await rest.next();
  const first = next.done ? new Uint8Array() : next.value;
  async function* whole() {
    yield first;
    yield* { [Symbol.asyncIterator]: () => rest };
  }
  return { first, whole: whole() };
};

/** "deflate" should come with a zlib header, but some programs send it raw. */
async function* inflate(body: Bytes, options: { readonly live: boolean }): Bytes {
  const { first: [method = 0], whole } = await peek(body);
  const create = (method & 0x0f) === 8 ? zlib.createInflate : zlib.createInflateRaw;
  yield* through(create, Z_SYNC_FLUSH)(whole, options);
}

const DECOMPRESSORS: ReadonlyMap<string, Decompress> = new Map([
  ["gzip", gunzip],
  ["x-gzip", gunzip],
  ["deflate", inflate],
  ["br", through(zlib.createBrotliDecompress, BROTLI_OPERATION_FLUSH)],
  ["zstd", unzstd],
]);

/** Each layer takes a decoder's memory, and no real body has more than two. */
const MAX_LAYERS = 3;

/** The steps that undo a `Content-Encoding`, in order, or `undefined` if it is not supported. */
export const decompressorsFor = (header: string): ReadonlyArray<Decompress> | undefined => {
  const steps = header.toLowerCase().split(",").map((name) => name.trim())
    .filter((name) => name !== "" && name !== "identity")
    .map((name) => DECOMPRESSORS.get(name)).reverse();
  return steps.length <= MAX_LAYERS && steps.every((step) => step !== undefined)
    ? steps
    : undefined;
};
