import { Data, Effect, Stream } from "effect";
import type { MediaRef } from "../../../domain/media/media.ts";

/** The file behind a spooled entry could not be read. */
export class MediaReadError extends Data.TaggedError("MediaReadError")<{
  readonly id: string;
  readonly cause: unknown;
}> {}

/** One entry's bytes, wherever they are kept. */
export interface Stored {
  readonly bytes: Stream.Stream<Uint8Array, MediaReadError>;
  readonly discard: Effect.Effect<void>;
}

/** Somewhere to keep bytes. It cannot fail, since memory is always there to fall back on. */
export type Storage = (ref: MediaRef, bytes: Uint8Array) => Effect.Effect<Stored>;

export const memoryStorage: Storage = (_ref, bytes) =>
  // A copy, because a small view would keep the whole of a large buffer alive.
  Effect.sync(() => ({ bytes: Stream.succeed(new Uint8Array(bytes)), discard: Effect.void }));
