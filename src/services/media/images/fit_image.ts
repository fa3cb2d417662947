import { Effect, Option } from "effect";
import type { SharpConstructor } from "sharp";
import type { ImageFit, ImageLimits } from "../../../domain/media/media.ts";
import type { Charge } from "./allowance.ts";
import { decode, decodesCleanly } from "./decode.ts";
import { describeChange } from "./describe_change.ts";
import { ImageRefused, type ImageSkipped } from "./errors.ts";
import { layOut, padded, sameSize, type Size } from "./geometry.ts";
import { type Header, inspect } from "./header.ts";
import { ladder } from "./ladder.ts";
import type { Source } from "./source.ts";
import { encodeStrips, withinSize } from "./transcode.ts";

/** `Passed` is for a source that may go as it is. Whoever asks already has its bytes. */
export type Verdict = ImageFit | { readonly _tag: "Passed"; readonly size: Size };

/** Decides what becomes of one source, paying for each decode before it starts. */
export const fitImage = Effect.fnUntraced(
  function* (
    sharp: SharpConstructor,
    source: Source,
    limits: ImageLimits,
    charge: Charge,
  ): Effect.fn.Return<Verdict, ImageRefused | ImageSkipped> {
    const header = yield* inspect(sharp, source);
    const { width, height } = header;
    if (mayPass(source, header, limits)) {
      yield* charge(width * height);
      if (yield* decodesCleanly(sharp, source, header)) {
        return { _tag: "Passed", size: { width, height } };
      }
    }
    yield* charge(width * height);
    return yield* reencode(sharp, source, header, limits);
  },
  Effect.catchTag(
    "ImageRefused",
    ({ reason }) => Effect.succeed<Verdict>({ _tag: "Omitted", reason }),
  ),
);

const mayPass = ({ format, bytes }: Source, header: Header, limits: ImageLimits): boolean =>
  (format === "PNG" || format === "JPEG" || (format === "WebP" && limits.webp)) &&
  header.upright && header.still && header.ordinary &&
  Math.max(header.width, header.height) <= limits.maxEdge &&
  sameSize(header, padded(header, limits.maxEdge)) &&
  withinSize(bytes, limits);

const reencode = Effect.fnUntraced(function* (
  sharp: SharpConstructor,
  source: Source,
  header: Header,
  limits: ImageLimits,
): Effect.fn.Return<ImageFit, ImageRefused | ImageSkipped> {
  const { format } = source;
  const layout = layOut(header, limits.maxEdge);
  const pixels = yield* decode(sharp, source, layout);
  for (const rung of ladder(format, layout.page)) {
    const encoded = yield* encodeStrips(sharp, pixels, layout.strips, rung, limits);
    if (Option.isSome(encoded)) {
      const images = encoded.value;
      const change = describeChange({ format, header, layout, rung, images });
      return { _tag: "Fitted", images, change };
    }
  }
  return yield* new ImageRefused({
    reason: `the ${format} is over the limit of ${limits.maxSize} bytes at every useful size`,
  });
});
