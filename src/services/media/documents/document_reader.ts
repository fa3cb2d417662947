// Reads files and draws their pages, and bounds the cost with caches and a limit on threads.
import { Context, Duration, Effect, Either, Exit, Layer } from "effect";
import { LRUCache } from "lru-cache";
import type { Limits } from "../../../domain/config/schema.ts";
import type { Document } from "../../../domain/documents/document.ts";
import { digest } from "../../../domain/ids.ts";
import { sniffImageType } from "../../../domain/media/image_format.ts";
import { asBuffer } from "../../../domain/media/media.ts";
import { digestInSlices, type Sliced } from "../../../domain/slices.ts";
import { formatSize } from "../../../domain/text.ts";
import { makeTenantPermits, type WithPermit } from "../../admission/tenant_permits.ts";
import { runCooperatively } from "../../fibers.ts";
import { metrics } from "../../telemetry/metrics.ts";
import { startSpan } from "../../telemetry/spans.ts";
import { drawPdf, isPdf, type Picture, readPdf } from "./pdf.ts";
import { makeSharedJobs } from "./shared_jobs.ts";
import { detectEncoding, isUtf8Text, readTextFile } from "./text_file.ts";
import type { FileRefused } from "./thread.ts";

const MAX_THREADS = 3;
/** One fewer, so that a tenant's queue of PDFs never holds up another tenant's PDF. */
const MAX_THREADS_PER_TENANT = 2;
const MAX_DOCUMENTS_SIZE = 128 * 2 ** 20;
const MAX_PICTURES_SIZE = 64 * 2 ** 20;

/** Counted for a cache entry's key and objects, so that entries with no content are bounded too. */
const ENTRY_OVERHEAD = 1024;
const PAGE_OVERHEAD = 64;

export type DocumentLimits = Pick<Limits, "fileSize" | "pdfPages" | "pdfTime">;

interface Reader {
  /** Judges a file by its bytes, and reads it if it is text or a PDF. */
  readonly read: (bytes: Uint8Array, limits: DocumentLimits) => Effect.Effect<Document>;
  /** Gives a JPEG for each of a PDF's `pages`, which count from 1, or the reason for none. */
  readonly draw: (
    bytes: Uint8Array,
    pages: ReadonlyArray<number>,
    maxEdge: number,
    limits: DocumentLimits,
  ) => Effect.Effect<ReadonlyArray<Picture>>;
}

/** The same bytes and limits always give the same result. The default is shared by the process. */
export class DocumentReader extends Context.Reference<DocumentReader>()("sluice/DocumentReader", {
  defaultValue: (): Reader => makeReader(),
}) {
  /** A reader with caches and threads of its own. */
  static readonly layer: Layer.Layer<never> = Layer.sync(DocumentReader, () => makeReader());
}

function makeReader(): Reader {
  const withThread = makeTenantPermits(MAX_THREADS, MAX_THREADS_PER_TENANT);
  return { read: makeRead(withThread), draw: makeDraw(withThread) };
}

function makeRead(withThread: WithPermit): Reader["read"] {
  const cache = new LRUCache<string, Document>({
    maxSize: MAX_DOCUMENTS_SIZE,
    sizeCalculation: (document) => ENTRY_OVERHEAD + sizeOf(document),
  });
  const share = makeSharedJobs<Document>();

  const read = (bytes: Buffer, limits: DocumentLimits): Effect.Effect<Document, FileRefused> => {
    if (isPdf(bytes)) return withThread(readPdf(bytes, limits));
    // The detector would take a coloured log for binary, and a text that starts "MZ" for a program.
    if (isUtf8Text(bytes)) return readTextFile(bytes, "utf-8");
    return Effect.flatMap(withThread(detectEncoding(bytes)), (found) => readTextFile(bytes, found));
  };

  const readAndCache = (key: string, bytes: Buffer, limits: DocumentLimits) =>
    Effect.suspend(() => read(bytes, limits)).pipe(
      Effect.catchAll((refusal) => Effect.succeed(unreadable(refusal))),
      Effect.tap((document) => cache.set(key, document)),
      Effect.catchAllDefect((defect) =>
        Effect.map(logDefect(defect), (reason) => unreadable({ reason }))
      ),
      withReadTelemetry(bytes),
    );

  return Effect.fnUntraced(function* (bytes, limits): Effect.fn.Return<Document> {
    const reason = oversize(bytes, limits);
    if (reason !== undefined) return unreadable({ reason, isOverLimit: true });
    if (sniffImageType(bytes) && !isUtf8Text(asBuffer(bytes))) return { _tag: "Image" };
    const key = yield* runCooperatively(() => cacheKey(bytes, limits));
    return cache.get(key) ?? (yield* share(key, readAndCache(key, asBuffer(bytes), limits)));
  });
}

function makeDraw(withThread: WithPermit): Reader["draw"] {
  const cache = new LRUCache<string, Picture>({
    maxSize: MAX_PICTURES_SIZE,
    sizeCalculation: (picture) => ENTRY_OVERHEAD + Either.merge(picture).length,
  });
  const share = makeSharedJobs<ReadonlyArray<Picture>>();

  return Effect.fnUntraced(function* (bytes, pages, maxEdge, limits) {
    const reason = oversize(bytes, limits);
    if (reason !== undefined) return pages.map(() => Either.left(reason));
    const key = `${yield* runCooperatively(() => cacheKey(bytes, limits))},${maxEdge}`;
    const jobKey = `${key} ${digest(pages.join())}`;
    // Pages that ran out of time together may each have time enough alone, so a job's failure is
    // kept for that list of pages only.
    const cached = (page: number) => cache.get(`${jobKey} ${page}`) ?? cache.get(`${key} ${page}`);

    // Held here too, since the cache may drop the first pages to make room for the last.
    const drawn = new Map(pages.map((page) => [page, cached(page)]));
    const missing = () => [...drawn.keys()].filter((page) => drawn.get(page) === undefined);
    const result = () => pages.map((page) => drawn.get(page) ?? Either.left(DEFECT));
    const keep = (under: string, page: number, picture: Picture) => {
      drawn.set(page, picture);
      cache.set(`${under} ${page}`, picture);
    };
    const wanted = missing();
    if (wanted.length === 0) return result();

    const job = drawPdf(bytes, wanted, maxEdge, limits, (...one) => keep(key, ...one)).pipe(
      withThread,
      Effect.catchAll(({ reason }) =>
        Effect.sync(() => missing().forEach((page) => keep(jobKey, page, Either.left(reason))))
      ),
      Effect.catchAllDefect(logDefect),
      Effect.map(result),
      withDrawTelemetry(wanted.length),
    );
    return yield* share(jobKey, job);
  });
}

const DEFECT = "Sluice's document reader failed";

/** Something other than the file is at fault. The cause goes to the log, and nothing is cached. */
const logDefect = (defect: unknown) =>
  Effect.as(Effect.logError("Could not read a document", defect), DEFECT);

const unreadable = (
  { reason, isOverLimit }: Pick<FileRefused, "reason" | "isOverLimit">,
): Document => ({ _tag: "Unreadable", reason, ...(isOverLimit && { isOverLimit }) });

const oversize = ({ length }: Uint8Array, { fileSize }: DocumentLimits) =>
  length > fileSize
    ? `it is ${formatSize(length)}, over the limit of ${formatSize(fileSize)} (limits.fileSize)`
    : undefined;

/** A character may take two bytes. */
const sizeOf = (document: Document): number => {
  if (document._tag === "Text") return 2 * document.text.length;
  if (document._tag !== "Pdf") return 0;
  return document.pages.reduce((size, { text }) => size + 2 * text.length + PAGE_OVERHEAD, 0);
};

function* cacheKey(bytes: Uint8Array, { pdfPages, pdfTime }: DocumentLimits): Sliced<string> {
  return [yield* digestInSlices(bytes), pdfPages, Duration.toMillis(pdfTime)].join();
}

/** Counts a file that was not in the cache. Its span includes the wait for a thread. */
const withReadTelemetry = (bytes: Uint8Array) => (read: Effect.Effect<Document>) =>
  Effect.acquireUseRelease(
    startSpan("read_document", { "sluice.document.size": bytes.length }),
    () => read,
    ({ end }, exit) =>
      Effect.sync(() => {
        const status = Exit.isSuccess(exit) ? exit.value._tag.toLowerCase() : "cancelled";
        end({ "sluice.status": status });
        metrics.documents({ status }, 1);
      }),
  );

const withDrawTelemetry = (pages: number) => <A>(draw: Effect.Effect<A>) =>
  Effect.acquireUseRelease(
    startSpan("draw_pages", { "sluice.document.pages": pages }),
    () => draw,
    ({ end }) => Effect.sync(() => end()),
  );
