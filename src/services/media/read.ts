import { Effect, Number, Option, type Scope, Stream } from "effect";
import type { Media } from "../../domain/conversation/history.ts";
import { isOwnFileId } from "../../domain/documents/uploads.ts";
import type { StoreError, UnavailableError } from "../../domain/errors.ts";
import type { MediaRef } from "../../domain/media/media.ts";
import { concatInSlices } from "../../domain/slices.ts";
import { growTo, InFlight, scopedReservation } from "../admission/in_flight.ts";
import { runCooperatively } from "../fibers.ts";
import type { TenantStore } from "../store/contract.ts";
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
    const chunks = Array.from(yield* Stream.runCollect(found.value.bytes));
    const bytes = yield* runCooperatively(() => concatInSlices(chunks));
    return { mimeType: found.value.ref.mimeType, bytes };
  }).pipe(
    Effect.scoped,
    Effect.catchTag("MediaReadError", (error) =>
      Effect.as(Effect.logWarning("Spooled media could not be read.", error.cause), undefined)),
  );

/** Reads media by id, from the spool if it is there and otherwise from the store. */
const readMedia = Effect.fnUntraced(function* (
  tenant: string,
  ids: ReadonlyArray<string>,
): Effect.fn.Return<ReadonlyMap<string, Media>, StoreError, MediaSpool | Store> {
  const spooled = new Map<string, Media>();
  for (const id of new Set(ids)) {
    const media = yield* readSpooled(tenant, id);
    if (media) spooled.set(id, media);
  }
  const missing = ids.filter((id) => !spooled.has(id));
  const store = (yield* Store).forTenant(tenant);
  const stored = yield* store.findMedia(yield* withoutExpiredFiles(store, missing));
  return new Map([...spooled, ...stored]);
});

/** The bytes of an upload that has expired stay in the store until its next sweep. */
const withoutExpiredFiles = ({ files }: TenantStore, ids: ReadonlyArray<string>) =>
  files && ids.some(isOwnFileId)
    ? Effect.map(files.find(ids), (found) => ids.filter((id) => !isOwnFileId(id) || found.has(id)))
    : Effect.succeed(ids);

/** Media in the spool or the store. Its size is 0 if the store does not tell. */
export type KeptMedia = Pick<MediaRef, "id" | "size">;

/** Whether `locateMedia` has shown that media is there. An expired upload still has a size. */
export const isSurelyKept = ({ id, size }: KeptMedia): boolean => size > 0 && !isOwnFileId(id);

/** Finds the size of each id's media. What is in the spool stays there until the scope closes. */
export const locateMedia = Effect.fnUntraced(function* (
  tenant: string,
  ids: ReadonlyArray<string>,
): Effect.fn.Return<ReadonlyMap<string, KeptMedia>, StoreError, MediaSpool | Store | Scope.Scope> {
  const spool = yield* MediaSpool;
  const located = new Map<string, KeptMedia>();
  const elsewhere: Array<string> = [];
  for (const id of new Set(ids)) {
    const spooled = yield* spool.get(tenant, id);
    if (Option.isSome(spooled)) located.set(id, spooled.value.ref);
    else elsewhere.push(id);
  }
  const store = (yield* Store).forTenant(tenant);
  const sizes = store.findMediaSizes && (yield* store.findMediaSizes(elsewhere));
  for (const id of elsewhere) located.set(id, { id, size: sizes?.get(id) ?? 0 });
  return located;
});

/** Waiting for more of the limit than this could fail every time, and so wedge a conversation. */
const MAX_AWAITED_SHARE = 1 / 4;

/** Waits for room in `limits.inFlight`, reads media, and counts it until the scope closes. */
export const readCounted = Effect.fnUntraced(function* (
  tenant: string,
  wanted: ReadonlyArray<KeptMedia>,
): Effect.fn.Return<
  ReadonlyMap<string, Media>,
  StoreError | UnavailableError,
  MediaSpool | Store | Scope.Scope
> {
  if (wanted.length === 0) return new Map();
  const reservation = yield* scopedReservation;
  const expected = Number.sumAll(wanted.map(({ size }) => size));
  yield* growTo(reservation, Math.min(expected, (yield* InFlight).limit * MAX_AWAITED_SHARE));
  reservation.forceReserve(expected);
  const found = yield* readMedia(tenant, wanted.map(({ id }) => id));
  reservation.forceReserve(Number.sumAll([...found.values()].map(({ bytes }) => bytes.length)));
  return found;
});
