import { randomBytes } from "node:crypto";
import { tmpdir } from "node:os";
import * as NodeFileSystem from "@effect/platform-node/NodeFileSystem";
import { Clock, Context, Duration, Effect, Layer, Option, type Scope, type Stream } from "effect";
import type { MediaRef } from "../../../domain/media/media.ts";
import { diskStorage } from "./disk_storage.ts";
import { type Entry, Ledger, type SpoolLimits } from "./ledger.ts";
import { type MediaReadError, memoryStorage, type Storage } from "./storage.ts";

export { MediaReadError } from "./storage.ts";

export interface SpoolOptions extends SpoolLimits {
  /** Where the spool makes its directory. The default is the system's temporary folder. */
  readonly parent?: string;
}

export interface SpooledMedia {
  readonly ref: MediaRef;
  readonly bytes: Stream.Stream<Uint8Array, MediaReadError>;
}

/** Keeps the bytes that tools return, so that only references travel through the pipeline. */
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
  /** Lets an entry go as soon as nothing holds it, for bytes that are now kept elsewhere. */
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

/** A spool that never touches the disk. By default it keeps 256 MiB for an hour. */
export const memorySpoolLayer = (
  options: SpoolLimits = { maxSize: 2 ** 28, maxAge: Duration.hours(1) },
): Layer.Layer<MediaSpool> => Layer.scoped(MediaSpool, makeSpool(memoryStorage, options));

const makeSpool = (storage: Storage, limits: SpoolLimits) =>
  Effect.gen(function* () {
    const ledger = new Ledger(limits);
    const occupied = yield* Effect.makeLatch();

    const expire = Effect.flatMap(Clock.currentTimeMillis, (now) => {
      const expired = ledger.expire(now);
      if (ledger.isEmpty) occupied.unsafeClose();
      return Effect.forEach(expired, (entry) => entry.stored.discard, { discard: true });
    }).pipe(Effect.uninterruptible);

    // An idle spool must give its space back too, but an empty one should keep no timer running.
    yield* expire.pipe(
      Effect.delay("1 minute"),
      occupied.whenOpen,
      Effect.forever,
      Effect.interruptible,
      Effect.forkScoped,
    );

    const add = Effect.fnUntraced(function* (tenant: string, bytes: Uint8Array, mimeType: string) {
      const id = `media_${randomBytes(16).toString("hex")}`;
      const ref = { id, mimeType, size: bytes.length };
      const stored = yield* storage(ref, bytes);
      const entry = ledger.add(tenant, ref, stored, yield* Clock.currentTimeMillis);
      yield* occupied.open;
      yield* expire;
      return entry;
    });

    const hold = (tenant: string, id: string) =>
      Effect.map(
        Clock.currentTimeMillis,
        (now) => Option.fromNullable(ledger.hold(tenant, id, now)),
      );

    const release = (entry: Entry) =>
      Effect.andThen(Effect.sync(() => ledger.release(entry)), expire);

    return MediaSpool.of({
      put: (tenant, bytes, mimeType) =>
        Effect.acquireRelease(add(tenant, bytes, mimeType), release).pipe(
          Effect.map((entry) => entry.ref),
        ),
      get: (tenant, id) =>
        Effect.acquireRelease(hold(tenant, id), Effect.transposeMapOption(release)).pipe(
          Effect.map(Option.map(({ ref, stored }) => ({ ref, bytes: stored.bytes }))),
        ),
      drop: (tenant, id) =>
        Effect.acquireUseRelease(
          hold(tenant, id),
          Effect.transposeMapOption((entry) => Effect.sync(() => entry.dropped = true)),
          Effect.transposeMapOption(release),
        ).pipe(Effect.asVoid),
    });
  });
