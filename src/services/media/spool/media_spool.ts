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

export { MediaReadError } from "./storage.ts";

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
    return Layer.scoped(
      MediaSpool,
      Effect.suspend(() => diskStorage(options.parent ?? tmpdir())).pipe(
        Effect.flatMap((storage) => makeSpool(storage, options)),
      ),
    ).pipe(Layer.provide(NodeFileSystem.layer));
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

const makeSpool = Effect.fnUntraced(function* (storage: SpoolStorage, limits: SpoolLimits) {
  const index = new SpoolIndex(limits);
  const nonEmpty = yield* Effect.makeLatch();

  const evict = Effect.flatMap(Clock.currentTimeMillis, (now) => {
    const evicted = index.evict(now);
    if (index.isEmpty) nonEmpty.unsafeClose();
    return Effect.forEach(evicted, (entry) => entry.stored.remove, { discard: true });
  }).pipe(Effect.uninterruptible);

  // Entries must expire while the spool is idle too. An empty spool waits with no timer running.
  yield* evict.pipe(
    Effect.zipRight(nonEmpty.await),
    Effect.repeat(Schedule.spaced("1 minute")),
    Effect.interruptible,
    Effect.forkScoped,
  );

  const add = Effect.fnUntraced(function* (tenant: string, bytes: Uint8Array, mimeType: string) {
    const id = `media_${randomBytes(16).toString("hex")}`;
    const ref = { id, mimeType, size: bytes.length };
    const stored = yield* storage(ref, bytes);
    const entry = index.add(tenant, ref, stored, yield* Clock.currentTimeMillis);
    yield* nonEmpty.open;
    yield* evict;
    return entry;
  });

  const acquire = (tenant: string, id: string) =>
    Effect.map(
      Clock.currentTimeMillis,
      (now) => Option.fromNullable(index.acquire(tenant, id, now)),
    );

  const release = (entry: Entry) => Effect.andThen(Effect.sync(() => index.release(entry)), evict);

  return MediaSpool.of({
    put: (tenant, bytes, mimeType) =>
      Effect.acquireRelease(add(tenant, bytes, mimeType), release).pipe(
        Effect.map((entry) => entry.ref),
      ),
    get: (tenant, id) =>
      Effect.acquireRelease(acquire(tenant, id), Effect.transposeMapOption(release)).pipe(
        Effect.map(Option.map(({ ref, stored }) => ({ ref, bytes: stored.bytes }))),
      ),
    drop: (tenant, id) =>
      Effect.acquireUseRelease(
        acquire(tenant, id),
        Effect.transposeMapOption((entry) => Effect.sync(() => entry.dropped = true)),
        Effect.transposeMapOption(release),
      ).pipe(Effect.asVoid),
  });
});

interface Entry {
  readonly tenant: string;
  readonly ref: MediaRef;
  readonly stored: StoredBytes;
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

/** Tracks entries and chooses which to evict. Its methods are synchronous, and so atomic. */
class SpoolIndex {
  readonly #entries = new Map<string, Entry>();
  /**
   * Ids, oldest first. An entry that is in use when it reaches the front leaves the queue until it
   * is released, so that eviction does not have to skip it again and again.
   */
  readonly #queue = MutableList.empty<string>();
  readonly #maxSize: number;
  readonly #maxAge: number;
  #size = 0;

  constructor({ maxSize, maxAge }: SpoolLimits) {
    this.#maxSize = maxSize;
    this.#maxAge = Duration.toMillis(maxAge);
  }

  get isEmpty(): boolean {
    return this.#entries.size === 0;
  }

  /** Adds an entry, which the caller must release. */
  add(tenant: string, ref: MediaRef, stored: StoredBytes, createdAt: number): Entry {
    const entry = { tenant, ref, stored, createdAt, refCount: 1, queued: true, dropped: false };
    this.#entries.set(ref.id, entry);
    MutableList.append(this.#queue, ref.id);
    this.#size += ref.size + ENTRY_OVERHEAD;
    return entry;
  }

  acquire(tenant: string, id: string, now: number): Entry | undefined {
    const entry = this.#entries.get(id);
    if (entry?.tenant !== tenant) return undefined;
    if (entry.refCount === 0 && this.#isExpired(entry, now)) return undefined;
    entry.refCount++;
    return entry;
  }

  release(entry: Entry): void {
    entry.refCount--;
    if (entry.refCount > 0 || (entry.queued && !entry.dropped)) return;
    entry.queued = true;
    MutableList.prepend(this.#queue, entry.ref.id);
  }

  /** Forgets entries that have expired or do not fit. The caller must remove their bytes. */
  evict(now: number): ReadonlyArray<Entry> {
    const evicted: Array<Entry> = [];
    for (;;) {
      const id = MutableList.head(this.#queue);
      if (id === undefined) return evicted;
      const oldest = this.#entries.get(id);
      if (oldest && this.#size <= this.#maxSize && !this.#isExpired(oldest, now)) return evicted;
      MutableList.shift(this.#queue);
      // A dropped entry can be queued twice.
      if (oldest === undefined) continue;
      oldest.queued = false;
      if (oldest.refCount > 0) continue;
      this.#entries.delete(id);
      this.#size -= oldest.ref.size + ENTRY_OVERHEAD;
      evicted.push(oldest);
    }
  }

  #isExpired(entry: Entry, now: number): boolean {
    return entry.dropped || now - entry.createdAt >= this.#maxAge;
  }
}
