import { randomBytes } from "node:crypto";
import { tmpdir } from "node:os";
import * as NodeFileSystem from "@effect/platform-node/NodeFileSystem";
import {
  Clock,
  Context,
  Duration,
  Effect,
  Layer,
  MutableList,
  Option,
  Schedule,
  type Scope,
  type Stream,
} from "effect";
import type { MediaRef } from "../../../domain/media/media.ts";
import {
  diskStorage,
  type MediaReadError,
  memoryStorage,
  type SpoolStorage,
  type StoredBytes,
} from "./storage.ts";

/** When entries are evicted. An entry that is in use is never evicted. */
export interface SpoolLimits {
  /** The most bytes to keep, in memory and on disk together. The oldest entries go first. */
  readonly maxSize: number;
  /** How long an entry is kept after it is added. */
  readonly maxAge: Duration.Duration;
}

export interface SpoolOptions extends SpoolLimits {
  /** Where the spool makes its directory. The default is the system's temporary folder. */
  readonly parent?: string;
}

/**
 * An entry of the spool, with a Stream of its bytes.
 *
 * @example
 * ```ts
 * const read = (entry: SpooledMedia) => Stream.runCollect(entry.bytes);
 * ```
 */
export interface SpooledMedia {
  readonly ref: MediaRef;
  readonly bytes: Stream.Stream<Uint8Array, MediaReadError>;
}

/**
 * Keeps the bytes that tools return, so that only references travel through the pipeline.
 *
 * @example
 * ```ts
 * const find = (id: string) => Effect.flatMap(MediaSpool, (spool) => spool.get("ann", id));
 * ```
 */
export class MediaSpool extends Context.Tag("sluice/MediaSpool")<MediaSpool, {
  /** Keeps the bytes. They cannot expire until the scope closes. */
  readonly put: (
    tenant: string,
    bytes: Uint8Array,
    mimeType: string,
  ) => Effect.Effect<MediaRef, never, Scope.Scope>;
  /** Holds an entry until the scope closes. None if it is unknown, expired or another tenant's. */
  readonly get: (
    tenant: string,
    id: string,
  ) => Effect.Effect<Option.Option<SpooledMedia>, never, Scope.Scope>;
  /** Evicts an entry as soon as it is not in use. Call it once the bytes are stored elsewhere. */
  readonly drop: (tenant: string, id: string) => Effect.Effect<void>;
}>() {
  /** Keeps large media in a private directory, which is removed however the Layer's scope ends. */
  static layer(options: SpoolOptions): Layer.Layer<MediaSpool> {
    const storage = Effect.suspend(() => diskStorage(options.parent ?? tmpdir()));
    const spool = Effect.flatMap(storage, (storage) => makeSpool(storage, options));
    return Layer.provide(Layer.scoped(MediaSpool, spool), NodeFileSystem.layer);
  }
}

/**
 * A spool that never touches the disk. By default it keeps 256 MiB for an hour.
 *
 * @example
 * ```ts
 * const GatewayTest = Gateway.layer({}, { services: memorySpoolLayer() });
 * ```
 */
export const memorySpoolLayer = (
  options: SpoolLimits = { maxSize: 2 ** 28, maxAge: Duration.hours(1) },
): Layer.Layer<MediaSpool> => Layer.scoped(MediaSpool, makeSpool(memoryStorage, options));

interface Entry extends StoredBytes {
  readonly tenant: string;
  readonly ref: MediaRef;
  readonly createdAt: number;
  /** How many scopes are using it. */
  refCount: number;
  /** Whether it is in the eviction queue. */
  queued: boolean;
  /** Whether to evict it as soon as it is not in use. */
  dropped: boolean;
}

/** Counted for the memory that an entry itself takes, so that empty entries are bounded too. */
const ENTRY_OVERHEAD = 1024;

/** Each change to the entries is synchronous, and so atomic. */
const makeSpool = Effect.fnUntraced(function* (storage: SpoolStorage, limits: SpoolLimits) {
  const maxAge = Duration.toMillis(limits.maxAge);
  const entries = new Map<string, Entry>();
  // Ids, oldest first. An entry that is in use when it reaches the front leaves the queue until it
  // is released, so that eviction does not have to skip it again and again.
  const queue = MutableList.empty<string>();
  const nonEmpty = yield* Effect.makeLatch();
  let size = 0;

  const isExpired = (entry: Entry, now: number) => entry.dropped || now - entry.createdAt >= maxAge;

  /** Removes the entries that have expired or do not fit. */
  const evict = Effect.flatMap(Clock.currentTimeMillis, (now) => {
    const evicted: Array<Entry> = [];
    for (let id = MutableList.head(queue); id !== undefined; id = MutableList.head(queue)) {
      const oldest = entries.get(id);
      if (oldest && size <= limits.maxSize && !isExpired(oldest, now)) break;
      MutableList.shift(queue);
      // A dropped entry can be queued twice.
      if (oldest === undefined) continue;
      oldest.queued = false;
      if (oldest.refCount > 0) continue;
      entries.delete(id);
      size -= oldest.ref.size + ENTRY_OVERHEAD;
      evicted.push(oldest);
    }
    if (entries.size === 0) nonEmpty.unsafeClose();
    return Effect.forEach(evicted, (entry) => entry.remove, { discard: true });
  }).pipe(Effect.uninterruptible);

  // Entries must expire while the spool is idle too. An empty spool waits with no timer running.
  yield* evict.pipe(
    Effect.zipRight(nonEmpty.await),
    Effect.repeat(Schedule.spaced("1 minute")),
    Effect.interruptible,
    Effect.forkScoped,
  );

  /** Adds an entry, which the caller must release. */
  const add = Effect.fnUntraced(function* (tenant: string, bytes: Uint8Array, mimeType: string) {
    const ref = { id: `media_${randomBytes(16).toString("hex")}`, mimeType, size: bytes.length };
    const stored = yield* storage(ref, bytes);
    const createdAt = yield* Clock.currentTimeMillis;
    const entry = { ...stored, tenant, ref, createdAt, refCount: 1, queued: true, dropped: false };
    entries.set(ref.id, entry);
    MutableList.append(queue, ref.id);
    size += ref.size + ENTRY_OVERHEAD;
    yield* nonEmpty.open;
    yield* evict;
    return entry;
  });

  const acquire = (tenant: string, id: string) =>
    Effect.map(Clock.currentTimeMillis, (now) => {
      const entry = entries.get(id);
      if (entry?.tenant !== tenant) return Option.none();
      if (entry.refCount === 0 && isExpired(entry, now)) return Option.none();
      entry.refCount++;
      return Option.some(entry);
    });

  const release = (entry: Entry) =>
    Effect.suspend(() => {
      entry.refCount--;
      if (entry.refCount === 0 && (entry.dropped || !entry.queued)) {
        entry.queued = true;
        MutableList.prepend(queue, entry.ref.id);
      }
      return evict;
    });

  return MediaSpool.of({
    put: (tenant, bytes, mimeType) =>
      Effect.map(Effect.acquireRelease(add(tenant, bytes, mimeType), release), ({ ref }) => ref),
    // A stored turn asks for each of its images, and a finalizer for each miss would add up.
    get: (tenant, id) =>
      Effect.suspend(() =>
        !entries.has(id) ? Effect.succeedNone : Effect.map(
          Effect.acquireRelease(acquire(tenant, id), Effect.transposeMapOption(release)),
          Option.map(({ ref, bytes }) => ({ ref, bytes })),
        )
      ),
    drop: (tenant, id) =>
      Effect.acquireUseRelease(
        acquire(tenant, id),
        Effect.transposeMapOption((entry) => Effect.sync(() => entry.dropped = true)),
        Effect.transposeMapOption(release),
      ).pipe(Effect.asVoid),
  });
});
