import { HttpServerResponse } from "@effect/platform";
import { Effect, Option, type Scope, Stream } from "effect";
import { notFound, type RequestError, type StoreError } from "../domain/errors.ts";
import { quote } from "../domain/text.ts";
import { extensionOf } from "../services/media/extension.ts";
import { MediaSpool } from "../services/media/spool/media_spool.ts";
import { Store } from "../services/store/store.ts";

/** Types that a browser only displays. Anything else, such as HTML or SVG, is a download. */
const INERT = /^(image\/(png|jpeg|gif|webp|avif|bmp)|text\/plain)$/;

/** Streams the bytes that a tool returned. */
export const mediaResponse = (
  tenant: string,
  id: string,
): Effect.Effect<
  HttpServerResponse.HttpServerResponse,
  RequestError | StoreError,
  MediaSpool | Store | Scope.Scope
> =>
  Effect.gen(function* () {
    const found = yield* findMedia(tenant, id);
    if (found === undefined) {
      return yield* notFound(`Media with id ${quote(id)} not found. It may have expired.`);
    }
    const { ref: { mimeType, size }, bytes } = found;
    const disposition = INERT.test(mimeType) ? "inline" : "attachment";
    return HttpServerResponse.stream(bytes, {
      contentType: mimeType === "text/plain" ? "text/plain; charset=utf-8" : mimeType,
      contentLength: size,
      headers: {
        "content-disposition": `${disposition}; filename="${id}.${extensionOf(mimeType)}"`,
        "content-security-policy": "default-src 'none'; sandbox",
        "x-content-type-options": "nosniff",
        "referrer-policy": "no-referrer",
        "cache-control": "private, max-age=3600, immutable",
      },
    });
  });

const findMedia = Effect.fnUntraced(function* (tenant: string, id: string) {
  const spooled = yield* (yield* MediaSpool).get(tenant, id);
  if (Option.isSome(spooled)) return spooled.value;
  const stored = (yield* (yield* Store).forTenant(tenant).findMedia([id])).get(id);
  return stored && {
    ref: { id, mimeType: stored.mimeType, size: stored.bytes.length },
    bytes: Stream.succeed(stored.bytes),
  };
});
