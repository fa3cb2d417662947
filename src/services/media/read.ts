import { Chunk, Effect, Option, Stream } from "effect";
import type { Media } from "../../domain/conversation/history.ts";
import type { StoreError } from "../../domain/errors.ts";
import { Store } from "../store/store.ts";
import { MediaSpool } from "./spool/media_spool.ts";

/** Reads a spool entry into memory. Returns nothing if it is missing or cannot be read. */
export const readSpooled = (
  tenant: string,
  id: string,
): Effect.Effect<Media | undefined, never, MediaSpool> =>
  Effect.gen(function* () {
    const found = yield* Effect.flatMap(MediaSpool, (spool) => spool.get(tenant, id));
    if (Option.isNone(found)) return undefined;
    const bytes = Buffer.concat(Chunk.toReadonlyArray(yield* Stream.runCollect(found.value.bytes)));
    return { mimeType: found.value.ref.mimeType, bytes };
  }).pipe(
    Effect.scoped,
    Effect.catchTag("MediaReadError", (error) =>
      Effect.as(Effect.logWarning("Spooled media could not be read.", error.cause), undefined)),
  );

/** Reads media by id, from the spool if it is there and otherwise from the store. */
export const readMedia = Effect.fnUntraced(function* (
  tenant: string,
  ids: ReadonlyArray<string>,
): Effect.fn.Return<ReadonlyMap<string, Media>, StoreError, MediaSpool | Store> {
  const spooled = new Map<string, Media>();
  for (const id of new Set(ids)) {
    const media = yield* readSpooled(tenant, id);
    if (media) spooled.set(id, media);
  }
  const missing = ids.filter((id) => !spooled.has(id));
  const stored = yield* (yield* Store).forTenant(tenant).findMedia(missing);
  return new Map([...spooled, ...stored]);
});
