// Reads the files in a tool's result that are not images.
import { Effect, Either } from "effect";
import type { Pdf } from "../../../domain/documents/document.ts";
import {
  documentText,
  endLine,
  pdfHeading,
  picturePages,
} from "../../../domain/documents/pages.ts";
import {
  isSentWhole,
  morePictures,
  type NamedDocument,
  NO_PICTURES,
  NOT_TEXT_OR_PDF,
  pageCaption,
  pageEdge,
  wholeFile,
} from "../../../domain/documents/parts.ts";
import { sniffImageType } from "../../../domain/media/image_format.ts";
import type { MediaRef } from "../../../domain/media/media.ts";
import {
  type BytesBlock,
  type DecodedBlock,
  PDF_TYPE,
} from "../../../domain/tools/decode_blocks.ts";
import type { FileView } from "../../../domain/tools/spooled_result.ts";
import { DocumentReader } from "../../../services/media/documents/document_reader.ts";
import type { Job, PreparedRequest } from "../../job.ts";

/** Each PDF may take `limits.pdfTime`, so this bounds the wait for one result. */
const MAX_PDFS = 16;
const TOO_MANY_PDFS = `the result holds more than ${MAX_PDFS} PDFs`;

/** A file, with what the model is to see of it once it has its place in the spool. */
export type ReadBlock =
  | DecodedBlock
  | (BytesBlock & { readonly view: (ref: MediaRef) => FileView });

/** Adds the text of each text file, and the pictures of the pages that need one. */
export const readDocuments = Effect.fnUntraced(function* (
  job: Job,
  blocks: ReadonlyArray<DecodedBlock>,
): Effect.fn.Return<ReadonlyArray<ReadBlock>> {
  const { route, limits } = job;
  const reader = yield* DocumentReader;
  const read: Array<ReadBlock> = [];
  let pdfs = 0;
  let pictures = route.images.maxCount - blocks.filter(isImage).length;
  for (const block of blocks) {
    if (block._tag !== "Bytes" || block.image) {
      read.push(block);
      continue;
    }
    const document = block.mimeType === PDF_TYPE && ++pdfs > MAX_PDFS
      ? { _tag: "Unreadable", reason: TOO_MANY_PDFS } as const
      : yield* reader.read(block.bytes, limits);
    if (document._tag === "Pdf") {
      const shown = yield* showPdf(job, block, document, Math.max(pictures, 0));
      pictures -= shown.filter(isImage).length;
      read.push(...shown);
    } else if (document._tag === "Text") {
      read.push({ _tag: "Text", text: document.text, name: block.name }, {
        ...block,
        view: () => ({}),
      });
    } else {
      const reason = document._tag === "Unreadable" ? document.reason : NOT_TEXT_OR_PDF;
      read.push({ ...block, view: () => ({ reason }) });
    }
  }
  return read;
});

export const isImage = (block: DecodedBlock): block is BytesBlock =>
  block._tag === "Bytes" && block.image;

const showPdf = Effect.fnUntraced(function* (
  job: Job,
  block: BytesBlock,
  document: Pdf,
  maxPictures: number,
): Effect.fn.Return<ReadonlyArray<ReadBlock>> {
  const { route, media } = job;
  const { bytes, name = "unnamed.pdf" } = block;
  const pdf = { ...block, mimeType: PDF_TYPE };
  const named = (id: string): NamedDocument => ({ id, name, document, size: bytes.length });
  const canSee = route.images.maxCount > 0;
  if (isSentWhole(named(""), route.files)) {
    const view = (ref: MediaRef): FileView => {
      const fields = {
        filename: name,
        file_data: `data:${PDF_TYPE};base64,${media.refer(bytes, ref)}`,
      };
      // A later turn reads the file again, and must make the same text of it.
      const file = wholeFile(named(ref.id), fields, { text: job.textBudget, canSee });
      return { parts: [{ ...file, mediaId: ref.id }] };
    };
    return [{ ...pdf, view }];
  }

  const wanted = picturePages(document);
  const view = ({ id }: MediaRef): FileView => ({
    text: [pdfHeading(name, document, id), documentText(document), endLine(name)].join("\n"),
    parts: wanted.length > maxPictures ? [canSee ? morePictures({ id, name }) : NO_PICTURES] : [],
  });
  return [
    { ...pdf, view },
    ...yield* drawPages(job, bytes, name, wanted.slice(0, maxPictures)),
  ];
});

const drawPages = Effect.fnUntraced(function* (
  { route, limits }: PreparedRequest,
  pdf: Uint8Array,
  name: string,
  pages: ReadonlyArray<number>,
): Effect.fn.Return<ReadonlyArray<ReadBlock>> {
  if (pages.length === 0) return [];
  const edge = pageEdge(route.images.maxEdge, route.contextWindow);
  const pictures = yield* (yield* DocumentReader).draw(pdf, pages, edge, limits);
  return pages.map((page, at) =>
    Either.match(pictures[at] ?? Either.left("it was not drawn"), {
      onLeft: (reason): ReadBlock => ({ _tag: "Omitted", reason: `page ${page}, since ${reason}` }),
      onRight: (bytes): ReadBlock => ({
        _tag: "Bytes",
        bytes,
        mimeType: sniffImageType(bytes) ?? "image/png",
        image: true,
        view: () => ({ parts: [pageCaption(name, page)], isPage: true }),
      }),
    })
  );
});
