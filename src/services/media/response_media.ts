// A response's context holds placeholders for its images and files, whose bytes stay in the spool,
// the store or the request. So a response holds one of them at a time, however many it sends.
import { Context, Effect, Scope } from "effect";
import type { ImagePart, ModelContext } from "../../domain/conversation/context.ts";
import type { Media } from "../../domain/conversation/history.ts";
import { imagesOf, replaceImages } from "../../domain/conversation/images.ts";
import { StoreError, type UnavailableError } from "../../domain/errors.ts";
import { decodeBase64InSlices } from "../../domain/media/base64.ts";
import { toBase64, toBase64Bytes } from "../../domain/media/media.ts";
import { placeholderFor, placeholderIn } from "../../domain/media/placeholder.ts";
import { scopedReservation } from "../admission/in_flight.ts";
import { runCooperatively } from "../fibers.ts";
import { HistoryCache } from "../history_cache.ts";
import { Store } from "../store/store.ts";
import type { Base64Writer, WritePiece } from "../upstream/request_body.ts";
import { isSurelyKept, type KeptMedia, locateMedia, readCounted } from "./read.ts";
import { MediaSpool } from "./spool/media_spool.ts";

/**
 * Whether a context may hold placeholders. An embedder's code is promised data URLs, so where it
 * could see a context, all the base64 is held in memory and counted.
 */
export class UsesPlaceholders extends Context.Reference<UsesPlaceholders>()(
  "sluice/UsesPlaceholders",
  { defaultValue: () => false },
) {}

/** Where to read an image or a file: in the spool or the store, or in text that is held anyway. */
export type MediaSource = KeptMedia | { readonly text: string };

export type MediaError = StoreError | UnavailableError;

/** The images and files of one response's context. */
export interface ResponseMedia {
  readonly tenant: string;
  /** Finds media by id. What is in the spool stays there until the response ends. */
  readonly locate: (ids: ReadonlyArray<string>) => Effect.Effect<
    ReadonlyMap<string, KeptMedia>,
    StoreError
  >;
  /** Reads media, and counts it until the scope closes. What is gone gives `undefined`. */
  readonly read: (
    sources: ReadonlyArray<MediaSource>,
  ) => Effect.Effect<ReadonlyArray<Media | undefined>, MediaError, Scope.Scope>;
  /** What the context is to hold as the base64 of these bytes. A source's text must be just that. */
  readonly refer: (bytes: Uint8Array, source: MediaSource) => string;
  /** The same for bytes that are kept nowhere else. They are spooled until the response ends. */
  readonly keep: (media: Media) => Effect.Effect<string>;
  /** Makes a placeholder that an earlier response got from `refer` stand for this one's source. */
  readonly register: (placeholder: string, source: MediaSource) => string;
  /** Lets what `keep` has spooled outlast the response, as a tool's media does. */
  readonly leaveInSpool: (id: string) => void;
  /** Refers to the images of new tool results, which `budget` has put in the spool. */
  readonly referToSpooled: (context: ModelContext) => ModelContext;
  /** The source of the placeholder that a text ends with. */
  readonly sourceOf: (text: string) => MediaSource | undefined;
  /** Whether a text ends with a placeholder whose bytes have been found to be gone. */
  readonly isLost: (text: string) => boolean;
  readonly base64Writer: Base64Writer;
}

/** A multiple of 3, so that pieces join without padding. Most images are one piece. */
const PIECE_SIZE = 1536 * 1024;
const PIECE_LENGTH = PIECE_SIZE / 3 * 4;

const DELETED = new StoreError({ reason: "a file was deleted while the model was being sent it" });

/** Makes the `ResponseMedia` of a response, which lasts until the scope closes. */
export const makeResponseMedia = Effect.fnUntraced(function* (
  tenant: string,
): Effect.fn.Return<ResponseMedia, never, MediaSpool | Store | Scope.Scope> {
  const context = yield* Effect.context<MediaSpool | Store | Scope.Scope>();
  const spool = Context.get(context, MediaSpool);
  const services = Context.pick(MediaSpool, Store)(context);
  const scope = Context.get(context, Scope.Scope);
  const inMemory = Context.get(context, UsesPlaceholders) ? undefined : yield* scopedReservation;
  const { base64: cache } = Context.get(context, HistoryCache);
  const sources = new Map<string, MediaSource>();
  const inlined = new Map<string, string>();
  const left = new Set<string>();
  let held = 0;

  const inline = (bytes: Uint8Array) => {
    const key = placeholderFor(bytes);
    const base64 = inlined.get(key) ?? toBase64(bytes);
    if (!inlined.has(key)) inMemory?.forceReserve(held += base64.length);
    inlined.set(key, base64);
    return base64;
  };
  const register = (placeholder: string, source: MediaSource) => {
    sources.set(placeholder, source);
    return placeholder;
  };
  const referToSpooled = (image: ImagePart) => {
    const { url, mediaId: id } = image;
    if (id === undefined || placeholderIn(url) !== undefined) return undefined;
    const start = url.indexOf(",") + 1;
    const bytes = Buffer.from(url.slice(start), "base64");
    // A slice of the URL would keep all of it in memory.
    const prefix = structuredClone(url.slice(0, start));
    return [{
      ...image,
      url: prefix + register(placeholderFor(bytes), { id, size: bytes.length }),
    }];
  };
  const read: ResponseMedia["read"] = (sources) =>
    Effect.provide(readSources(tenant, sources), services);

  const writeKept = (placeholder: string, source: KeptMedia, write: WritePiece) =>
    Effect.scoped(Effect.flatMap(read([source]), ([media]) => {
      if (media === undefined) {
        sources.delete(placeholder);
        return DELETED;
      }
      if (media.bytes.length > PIECE_SIZE) return writeInPieces(media.bytes, write);
      const base64 = toBase64Bytes(media.bytes);
      cache.set(tenant, placeholder, base64);
      return write(base64);
    }));

  /** Media that has been deleted since it was cached must not be sent. */
  const locateCached = Effect.suspend(() => {
    const ids = [...sources].flatMap(([placeholder, source]) =>
      "id" in source && cache.get(tenant, placeholder) ? [source.id] : []
    );
    return Effect.provide(Effect.scoped(locateMedia(tenant, ids)), services);
  });

  return {
    tenant,
    register,
    locate: (ids) => Scope.extend(Effect.provide(locateMedia(tenant, ids), services), scope),
    read,
    refer: (bytes, source) => {
      if (inMemory) return "text" in source ? source.text : inline(bytes);
      return register(placeholderFor(bytes), source);
    },
    keep: ({ bytes, mimeType }) =>
      Effect.suspend(() => {
        if (inMemory) return Effect.succeed(inline(bytes));
        const placeholder = placeholderFor(bytes);
        if (sources.has(placeholder)) return Effect.succeed(placeholder);
        return spool.put(tenant, bytes, mimeType).pipe(
          Effect.tap(({ id }) =>
            Scope.addFinalizer(scope, Effect.unless(spool.drop(tenant, id), () => left.has(id)))
          ),
          Effect.map((ref) => register(placeholder, ref)),
          Scope.extend(scope),
        );
      }),
    leaveInSpool: (id) => void left.add(id),
    referToSpooled: (context) => {
      if (inMemory === undefined) return replaceImages(context, referToSpooled);
      const spooled = context.flatMap(imagesOf).filter(({ mediaId }) => mediaId !== undefined);
      inMemory.forceReserve(spooled.reduce((size, { url }) => size + url.length, held));
      return context;
    },
    sourceOf: (text) => sources.get(placeholderIn(text) ?? ""),
    isLost: (text) => {
      const placeholder = placeholderIn(text);
      return placeholder !== undefined && !sources.has(placeholder);
    },
    base64Writer: Effect.map(
      locateCached,
      (located) => (placeholder, write) =>
        Effect.suspend(() => {
          const source = sources.get(placeholder);
          if (source === undefined) return DELETED;
          if ("text" in source) return writeInPieces(source.text, write);
          const kept = located.get(source.id);
          const cached = kept && isSurelyKept(kept) && cache.get(tenant, placeholder);
          return cached ? write(cached) : writeKept(placeholder, source, write);
        }),
    ),
  };
});

/** The size of a source's bytes. */
export const sizeOf = (source: MediaSource): number =>
  "text" in source
    ? Buffer.byteLength(source.text.slice(source.text.indexOf(",") + 1), "base64")
    : source.size;

/** Text that is not valid base64 gives no bytes. */
export const readSources = Effect.fnUntraced(
  function* (
    tenant: string,
    sources: ReadonlyArray<MediaSource>,
  ): Effect.fn.Return<
    ReadonlyArray<Media | undefined>,
    MediaError,
    MediaSpool | Store | Scope.Scope
  > {
    const found = yield* readCounted(tenant, sources.filter((source) => "id" in source));
    // The request was admitted with its text, so it must not be refused for the decoded copy.
    const decoded = sources.reduce((sum, one) => sum + ("text" in one ? sizeOf(one) : 0), 0);
    if (decoded > 0) (yield* scopedReservation).forceReserve(decoded);
    const media: Array<Media | undefined> = [];
    for (const source of sources) {
      media.push("id" in source ? found.get(source.id) : yield* decodeSource(source.text));
    }
    return media;
  },
);

const decodeSource = (text: string): Effect.Effect<Media> =>
  Effect.map(
    runCooperatively(() => decodeBase64InSlices(text)),
    (bytes = new Uint8Array()) => ({ mimeType: "", bytes }),
  );

/** Writes base64 from bytes or from its whole text. Each piece is made when it is asked for. */
const writeInPieces = Effect.fnUntraced(function* (whole: Uint8Array | string, write: WritePiece) {
  const step = typeof whole === "string" ? PIECE_LENGTH : PIECE_SIZE;
  for (let at = 0; at < whole.length; at += step) {
    yield* write(
      typeof whole === "string"
        ? whole.slice(at, at + step)
        : toBase64Bytes(whole.subarray(at, at + step)),
    );
  }
});
