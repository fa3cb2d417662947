import { HttpServerResponse } from "@effect/platform";
import { Effect, Option, type Scope } from "effect";
import type { RequestError } from "../domain/errors.ts";
import { quote } from "../domain/text.ts";
import { extensionOf } from "../services/spool/extension.ts";
import { MediaSpool } from "../services/spool/media_spool.ts";
import { notFound } from "./errors.ts";

/** Types that a browser only displays. Anything else, such as HTML or SVG, is a download. */
const INERT = /^(image\/(png|jpeg|gif|webp|avif|bmp)|text\/plain)$/;

/** Streams the bytes that a tool returned. */
export const mediaResponse = (
  tenant: string,
  id: string,
): Effect.Effect<HttpServerResponse.HttpServerResponse, RequestError, MediaSpool | Scope.Scope> =>
  Effect.gen(function* () {
    const found = yield* Effect.flatMap(MediaSpool, (spool) => spool.get(tenant, id));
    if (Option.isNone(found)) {
      return yield* notFound(`Media with id ${quote(id)} not found. It may have expired.`);
    }
    const { ref: { mimeType, size }, bytes } = found.value;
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
