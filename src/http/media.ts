// Serves bytes that a tool or a client chose, so that a browser cannot be made to run them.
import { HttpRouter, HttpServerResponse } from "@effect/platform";
import { Effect, Option, type Stream } from "effect";
import { isOwnFileId } from "../domain/documents/uploads.ts";
import { notFound } from "../domain/errors.ts";
import type { MediaRef } from "../domain/media/media.ts";
import { quote } from "../domain/text.ts";
import { extensionOf } from "../services/media/extension.ts";
import { MediaSpool } from "../services/media/spool/media_spool.ts";
import { Store } from "../services/store/store.ts";
import { authenticate } from "./transport/auth.ts";

/** Types that a browser only displays. Anything else, such as HTML or SVG, is a download. */
const SAFE_TO_DISPLAY = /^(image\/(png|jpeg|gif|webp|avif|bmp)|text\/plain)$/;

/** Only an upload has a `filename`. Its owner may delete it, so it is not cached. */
export const download = <E>(
  { id, mimeType, size }: MediaRef,
  bytes: Uint8Array | Stream.Stream<Uint8Array, E>,
  filename?: string,
): HttpServerResponse.HttpServerResponse => {
  const disposition = SAFE_TO_DISPLAY.test(mimeType) ? "inline" : "attachment";
  const ending = `.${extensionOf(mimeType)}`;
  const ownName = filename === undefined ? "" : `; filename*=${encodeName(filename, ending)}`;
  const options = {
    contentType: mimeType === "text/plain" ? "text/plain; charset=utf-8" : mimeType,
    contentLength: size,
    headers: {
      "content-disposition": `${disposition}; filename="${id}${ending}"${ownName}`,
      "content-security-policy": "default-src 'none'; sandbox",
      "x-content-type-options": "nosniff",
      "referrer-policy": "no-referrer",
      "cache-control": filename === undefined ? "private, max-age=3600, immutable" : "no-store",
    },
  };
  return bytes instanceof Uint8Array
    ? HttpServerResponse.uint8Array(bytes, options)
    : HttpServerResponse.stream(bytes, options);
};

/** RFC 8187's form of a name, with an allowed ending, no folders and no marks that reverse text. */
const encodeName = (name: string, ending: string): string => {
  const whole = name.toLowerCase().endsWith(ending) ? name : name + ending;
  const encoded = encodeURIComponent(whole.replace(/[/\\\p{Bidi_Control}]/gu, "_"));
  return `UTF-8''${encoded.replace(/['()*]/g, (mark) => `%${mark.charCodeAt(0).toString(16)}`)}`;
};

/** Streams a file or an image that a tool returned. */
export const getMedia = Effect.gen(function* () {
  const { tenant } = yield* authenticate;
  const { id = "" } = yield* HttpRouter.params;
  // An upload has a route of its own, which knows when it has expired.
  const found = isOwnFileId(id) ? undefined : yield* findMedia(tenant, id);
  if (found === undefined) {
    return yield* notFound(`Media with id ${quote(id)} not found. It may have expired.`);
  }
  return download(found.ref, found.bytes);
});

const findMedia = Effect.fnUntraced(function* (tenant: string, id: string) {
  const spooled = yield* (yield* MediaSpool).get(tenant, id);
  if (Option.isSome(spooled)) return spooled.value;
  const stored = (yield* (yield* Store).forTenant(tenant).findMedia([id])).get(id);
  return stored && {
    ref: { id, mimeType: stored.mimeType, size: stored.bytes.length },
    bytes: stored.bytes,
  };
});
