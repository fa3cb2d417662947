// One statement that wrote or read a very large value would hold up every stream. So such a value
// is kept in chunks, and other streams run between them. All of them are written and deleted in the
// transaction of the row that owns them, so no reader and no crash ever finds only some.
import { Effect } from "effect";
import { parseJsonOrThrow } from "../../../domain/json.ts";
import { jsonPieces } from "../../../domain/json_pieces.ts";
import { asBuffer } from "../../../domain/media/media.ts";
import type { Sliced } from "../../../domain/slices.ts";
import { runCooperatively, yieldIfLarge, yieldToEventLoop } from "../../fibers.ts";
import { insertOrIgnore, type Query, type QueryGen, type TenantDatabase } from "./database.ts";

/** A value that is no larger is kept in its own row. */
export const CHUNK_SIZE = 2 * 2 ** 20;

/** Names one of an owner's values. */
export interface ValueKey {
  readonly owner: string;
  readonly name: string;
}

/** Writes a value's chunks, and gives its size. Call it in a transaction. */
const putChunks = Effect.fnUntraced(function* (
  db: TenantDatabase,
  key: ValueKey,
  chunks: Iterable<Uint8Array>,
): QueryGen<number> {
  yield* db.expectLargeCommit;
  let start = 0;
  for (const chunk of chunks) {
    yield* insertOrIgnore(db, "sluice_chunks", [{ ...key, start, bytes: asBuffer(chunk) }]);
    start += chunk.length;
    yield* yieldToEventLoop;
  }
  return start;
});

/** Passes on each chunk of a value in turn. False if the value has been deleted. */
const readChunks = Effect.fnUntraced(function* (
  { sql, tenant }: TenantDatabase,
  { owner, name }: ValueKey,
  size: number,
  onChunk: (chunk: Buffer, start: number) => void,
): QueryGen<boolean> {
  for (let start = 0; start < size;) {
    const [row] = yield* sql<{ bytes: ArrayBuffer }>`
      SELECT bytes FROM sluice_chunks
      WHERE tenant = ${tenant} AND owner = ${owner} AND name = ${name} AND start = ${start}`;
    if (row === undefined) return false;
    onChunk(asBytes(row.bytes), start);
    start += row.bytes.byteLength;
    yield* yieldToEventLoop;
  }
  return true;
});

/** One driver returns a Buffer and the other an ArrayBuffer. */
export const asBytes = (bytes: ArrayBuffer | Uint8Array): Buffer =>
  bytes instanceof Uint8Array ? asBuffer(bytes) : Buffer.from(bytes);

/** Deletes all the values of these owners. Call it in a transaction. */
export const removeChunks = (db: TenantDatabase, owners: ReadonlyArray<string>): Query<void> =>
  Effect.flatMap(
    db.sql`
      DELETE FROM sluice_chunks
      WHERE tenant = ${db.tenant} AND owner ${db.inList(owners)} RETURNING start`,
    (removed) => removed.length > 0 ? db.expectLargeCommit : Effect.void,
  );

export const putLargeBytes = (
  db: TenantDatabase,
  key: ValueKey,
  bytes: Uint8Array,
): Query<number> => Effect.suspend(() => putChunks(db, key, chunksOfBytes(bytes)));

function* chunksOfBytes(bytes: Uint8Array): Generator<Uint8Array> {
  for (let at = 0; at < bytes.length; at += CHUNK_SIZE) yield bytes.subarray(at, at + CHUNK_SIZE);
}

export const readLargeBytes = Effect.fnUntraced(
  function* (db: TenantDatabase, key: ValueKey, size: number): QueryGen<Uint8Array | undefined> {
    const whole = Buffer.alloc(size);
    const isFound = yield* readChunks(db, key, size, (chunk, start) => whole.set(chunk, start));
    return isFound ? whole : undefined;
  },
);

/** Replaces any value that has the key, and gives the size of the new one. */
export const putLargeJson = (db: TenantDatabase, key: ValueKey, value: unknown): Query<number> =>
  Effect.zipRight(
    db.sql`
      DELETE FROM sluice_chunks
      WHERE tenant = ${db.tenant} AND owner = ${key.owner} AND name = ${key.name}`,
    Effect.suspend(() => putChunks(db, key, chunksOfJson(value))),
  );

/** No character is divided between two chunks. */
function* chunksOfJson(value: unknown): Generator<Uint8Array> {
  let text = "";
  for (const piece of jsonPieces(value)) {
    if (text.length >= CHUNK_SIZE) {
      yield Buffer.from(text);
      text = "";
    }
    text += piece;
  }
  yield Buffer.from(text);
}

export const readLargeJson = Effect.fnUntraced(
  function* (db: TenantDatabase, key: ValueKey, size: number): QueryGen<unknown> {
    const texts: Array<string> = [];
    const isFound = yield* readChunks(db, key, size, (chunk) => texts.push(chunk.toString()));
    if (!isFound) return undefined;
    const json = texts.splice(0).join("");
    yield* yieldIfLarge(size);
    return parseJsonOrThrow(json);
  },
);

const SLICES_PER_TURN = 16;

/** Like `runCooperatively`, with fewer pauses, since each one keeps a transaction's locks longer. */
export const runWithFewerPauses = <A>(start: () => Sliced<A>): Effect.Effect<A> =>
  runCooperatively(() => inLongerSlices(start()));

function* inLongerSlices<A>(work: Sliced<A>): Sliced<A> {
  for (let count = 1;; count++) {
    const slice = work.next();
    if (slice.done) return slice.value;
    if (count % SLICES_PER_TURN === 0) yield;
  }
}
