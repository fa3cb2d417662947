import { HttpRouter, HttpServerResponse } from "@effect/platform";
import { Effect, Option } from "effect";
import { notFound } from "../domain/errors.ts";
import { quote } from "../domain/text.ts";
import { extensionOf } from "../services/media/extension.ts";
import { MediaSpool } from "../services/media/spool/media_spool.ts";
import { Store } from "../services/store/store.ts";
import { authenticate } from "./transport/auth.ts";

/** Types that a browser only displays. Anything else, such as HTML or SVG, is a download. */
const SAFE_TO_DISPLAY = /^(image\/(png|jpeg|gif|webp|avif|bmp)|text\/plain)$/;

/** Streams a file or an image that a tool returned. */
export const getMedia = Effect.gen(function* () {
  const { tenant } = yield* authenticate;
  const { id = "" } = yield* HttpRouter.params;
  const found = yield* findMedia(tenant, id);
  if (found === undefined) {
    return yield* notFound(`Media with id ${quote(id)} not found. It may have expired.`);
  }
  const { ref: { mimeType, size }, bytes } = found;
  const disposition = SAFE_TO_DISPLAY.test(mimeType) ? "inline" : "attachment";
  const options = {
    contentType: mimeType === "text/plain" ? "text/plain; charset=utf-8" : mimeType,
    contentLength: size,
    headers: {
      "content-disposition": `${disposition}; filename="${id}.${extensionOf(mimeType)}"`,
      "content-security-policy": "default-src 'none'; sandbox",
      "x-content-type-options": "nosniff",
      "referrer-policy": "no-referrer",
      "cache-control": "private, max-age=3600, immutable",
    },
  };
  return bytes instanceof Uint8Array
    ? HttpServerResponse.uint8Array(bytes, options)
    : HttpServerResponse.stream(bytes, options);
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
