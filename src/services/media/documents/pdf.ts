// Recognises a PDF, reads its pages and draws them, within the limits on pages and time.
import { Duration, Effect, Either } from "effect";
import type { SharpConstructor } from "sharp";
import type { Limits } from "../../../domain/config/schema.ts";
import type { Pdf } from "../../../domain/documents/document.ts";
import { counted } from "../../../domain/text.ts";
import { importSharp, sharpJob } from "../images/codec.ts";
import { isUtf8Text } from "./text_file.ts";
import {
  copyForThread,
  FileRefused,
  loadPdfium,
  MAX_HEAP,
  MAX_TEXT_LENGTH,
  overLimit,
  startThread,
} from "./thread.ts";
import type { Bitmap } from "./worker/messages.ts";

type PdfLimits = Pick<Limits, "pdfPages" | "pdfTime">;

/** A page as a JPEG, or the reason why it cannot be drawn. */
export type Picture = Either.Either<Uint8Array, string>;

/** Viewers look this far into a file for the header. */
const MAX_HEADER_OFFSET = 1024;

/**
 * Whether the bytes are a PDF, whole or not. Its header may follow junk, such as a web server's
 * warning, but not the zeros of an archive's header. A text that quotes a PDF goes on after it.
 */
export function isPdf(bytes: Buffer): boolean {
  const head = bytes.toString("latin1", 0, 4 * MAX_HEADER_OFFSET);
  if (/^%PDF-\d\.\d[ \t]*([\r\n%]|\d+ \d+ obj|$)/.test(head)) return true;
  const offset = head.search(/%PDF-\d\.\d\s*(%[^\r\n]*[\r\n]\s*)*\d+\s+\d+\s+obj/);
  if (offset === -1 || offset > MAX_HEADER_OFFSET || head.lastIndexOf("\0", offset) !== -1) {
    return false;
  }
  return /%%EOF\s*$/.test(bytes.subarray(-32).toString("latin1")) || !isUtf8Text(bytes);
}

export const readPdf = (bytes: Uint8Array, limits: PdfLimits): Effect.Effect<Pdf, FileRefused> =>
  open(bytes, limits).pipe(
    Effect.flatMap(({ ask }) => ask({ _tag: "Read", maxLength: MAX_TEXT_LENGTH })),
    Effect.map((pages): Pdf => ({ _tag: "Pdf", pages })),
    Effect.scoped,
    withDeadline("reading it", limits),
  );

/** Hands over each page as it is drawn. It fails if the PDF does not open, or time runs out. */
export const drawPdf = Effect.fnUntraced(function* (
  bytes: Uint8Array,
  pages: ReadonlyArray<number>,
  maxEdge: number,
  limits: PdfLimits,
  onPicture: (page: number, picture: Picture) => void,
): Effect.fn.Return<void, FileRefused> {
  const sharp = yield* Effect.orDie(importSharp);
  const left = [...pages];

  // A page that PDFium fails on spoils its thread, so the pages after it get another.
  const drawUntilFailure = Effect.gen(function* () {
    const { pageCount, ask } = yield* open(bytes, limits);
    for (let page = left.shift(); page !== undefined; page = left.shift()) {
      if (!Number.isInteger(page) || page < 1 || page > pageCount) {
        onPicture(page, Either.left(`the PDF has ${counted(pageCount, "page")}`));
        continue;
      }
      const bitmap = yield* Effect.either(ask({ _tag: "Draw", page, maxEdge }));
      if (Either.isLeft(bitmap)) {
        onPicture(page, Either.left(bitmap.left.reason));
        return;
      }
      onPicture(page, Either.right(yield* encode(sharp, bitmap.right)));
    }
  });
  yield* Effect.scoped(drawUntilFailure).pipe(
    Effect.repeat({ until: () => left.length === 0 }),
    withDeadline("drawing the pages", limits),
  );
});

const open = Effect.fnUntraced(function* (bytes: Uint8Array, { pdfPages, pdfTime }: PdfLimits) {
  const ask = yield* startThread;
  const { pageCount } = yield* ask({
    _tag: "Open",
    pdfium: yield* loadPdfium,
    bytes: yield* copyForThread(bytes),
    maxHeap: MAX_HEAP,
    maxMillis: Duration.toMillis(pdfTime),
  });
  if (pageCount < 1) return yield* new FileRefused({ reason: "the PDF has no pages" });
  if (pageCount <= pdfPages) return { pageCount, ask };
  return yield* overLimit(
    `it has ${pageCount} pages, over the limit of ${pdfPages} (limits.pdfPages)`,
  );
});

/** The clock starts once PDFium is compiled, so that the first PDF has as long as the others. */
const withDeadline =
  (doing: string, { pdfTime }: PdfLimits) => <A>(work: Effect.Effect<A, FileRefused>) =>
    Effect.zipRight(
      loadPdfium,
      Effect.timeoutFail(work, {
        duration: pdfTime,
        onTimeout: () =>
          overLimit(
            `${doing} takes longer than the limit of ${Duration.format(pdfTime)} (limits.pdfTime)`,
          ),
      }),
    );

/** Twenty pictures of this size fit in 16 MiB of base64. */
const TARGET_SIZE = 600 * 1024;

/** Only a grainy scan or a photograph needs the lower qualities. */
const encode = Effect.fnUntraced(function* (sharp: SharpConstructor, bitmap: Bitmap) {
  const { pixels, width, height } = bitmap;
  const image = sharp(pixels, { raw: { width, height, channels: 4 } }).removeAlpha();
  let jpeg = new Uint8Array();
  for (const quality of [80, 60, 40]) {
    jpeg = yield* sharpJob(() => image.jpeg({ quality }).toBuffer(), "a page cannot be encoded");
    if (jpeg.length <= TARGET_SIZE) break;
  }
  return jpeg;
}, Effect.orDie);
