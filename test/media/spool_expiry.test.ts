import { describe, expect, it } from "@effect/vitest";
import { Chunk, Duration, Effect, Exit, Option, Scope, Stream, TestClock } from "effect";
import type { MediaRef } from "../../src/domain/media/media.ts";
import { MediaSpool, memorySpoolLayer } from "../../src/services/media/spool/media_spool.ts";

const OVERHEAD = 1024;
const SIZE = 10_000;

/** Has room for exactly three entries of `SIZE` bytes. */
const withSpool = Effect.provide(
  memorySpoolLayer({ maxSize: 3 * (SIZE + OVERHEAD), maxAge: Duration.hours(1) }),
);

const put = (bytes = new Uint8Array(SIZE)) =>
  Effect.flatMap(MediaSpool, (spool) => spool.put("alice", bytes, "audio/wav"));
const get = (id: string, tenant = "alice") =>
  Effect.flatMap(MediaSpool, (spool) => spool.get(tenant, id));
const present = (...refs: ReadonlyArray<MediaRef>) =>
  Effect.forEach(refs, ({ id }) => Effect.scoped(Effect.map(get(id), Option.isSome)));

describe("a spool", () => {
  it.scoped("gives back its own copy of the bytes, under an id that cannot be guessed", () =>
    Effect.gen(function* () {
      const bytes = Buffer.from([1, 2, 3]);
      const ref = yield* put(bytes);
      expect(ref).toEqual({
        id: expect.stringMatching(/^media_[0-9a-f]{32}$/),
        mimeType: "audio/wav",
        size: 3,
      });
      expect((yield* put(bytes)).id).not.toBe(ref.id);

      bytes.fill(0);
      const media = yield* Effect.flatten(get(ref.id));
      expect(media.ref).toEqual(ref);
      expect(Chunk.toArray(yield* Stream.runCollect(media.bytes))).toEqual([
        Uint8Array.of(1, 2, 3),
      ]);
    }).pipe(withSpool));

  it.scoped("has nothing for an unknown id or another tenant", () =>
    Effect.gen(function* () {
      const { id } = yield* put();
      expect(yield* get("media_0")).toEqual(Option.none());
      expect(yield* get(id, "bob")).toEqual(Option.none());
    }).pipe(withSpool));

  it.effect("expires an entry at its age, however recently it was read", () =>
    Effect.gen(function* () {
      yield* TestClock.adjust("10 seconds");
      const older = yield* Effect.scoped(put());
      yield* TestClock.adjust("10 seconds");
      const ref = yield* Effect.scoped(put());
      yield* TestClock.adjust(3_600_000 - 1);
      expect(yield* present(older, ref)).toEqual([false, true]);
      yield* TestClock.adjust(1);
      expect(yield* present(ref)).toEqual([false]);
    }).pipe(withSpool));

  it.effect("keeps an old entry until it is no longer in use", () =>
    Effect.gen(function* () {
      const [writer, reader] = [yield* Scope.make(), yield* Scope.make()];
      const ref = yield* Scope.extend(put(), writer);
      yield* TestClock.adjust("2 hours");
      yield* Scope.extend(get(ref.id), reader);
      yield* Scope.close(writer, Exit.void);
      expect(yield* present(ref)).toEqual([true]);
      yield* Scope.close(reader, Exit.void);
      expect(yield* present(ref)).toEqual([false]);
    }).pipe(withSpool));

  it.effect("evicts the oldest entry once it is over its size", () =>
    Effect.gen(function* () {
      const refs = yield* Effect.replicateEffect(Effect.scoped(put()), 3);
      expect(yield* present(...refs)).toEqual([true, true, true]);
      const last = yield* Effect.scoped(put(new Uint8Array()));
      expect(yield* present(...refs, last)).toEqual([false, true, true, true]);
    }).pipe(withSpool));

  it.effect("skips an entry that is in use, and evicts it first once it is released", () =>
    Effect.gen(function* () {
      const scope = yield* Scope.make();
      const held = yield* Scope.extend(put(), scope);
      const others = yield* Effect.replicateEffect(Effect.scoped(put()), 3);
      yield* Scope.close(scope, Exit.void);
      expect(yield* present(held, ...others)).toEqual([true, false, true, true]);
      yield* Effect.scoped(put());
      expect(yield* present(held, ...others)).toEqual([false, false, true, true]);
    }).pipe(withSpool));

  it.effect("keeps an entry larger than itself only while it is in use", () =>
    Effect.gen(function* () {
      const scope = yield* Scope.make();
      const ref = yield* Scope.extend(put(new Uint8Array(10 * SIZE)), scope);
      expect(yield* present(ref)).toEqual([true]);
      yield* Scope.close(scope, Exit.void);
      expect(yield* present(ref)).toEqual([false]);
    }).pipe(withSpool));

  it.effect("counts very many empty entries against its size", () =>
    Effect.gen(function* () {
      const refs = yield* Effect.scoped(Effect.replicateEffect(put(new Uint8Array()), 10_000));
      const kept = (yield* present(...refs)).filter(Boolean);
      expect(kept).toHaveLength(Math.floor(3 * (SIZE + OVERHEAD) / OVERHEAD));
    }).pipe(withSpool));
});
