// The documents that a response's model can ask for, by the ids that it has been shown.
import { Effect, type Either } from "effect";
import type { Document } from "../../domain/documents/document.ts";
import { DOCUMENT_ID_PREFIX } from "../../domain/documents/parts.ts";
import type { Media } from "../../domain/conversation/history.ts";
import type { RequestError } from "../../domain/errors.ts";
import { type DocumentLimits, DocumentReader } from "./documents/document_reader.ts";
import type { MediaError, MediaSource, ResponseMedia } from "./response_media.ts";

/** Finds a file of the conversation by the id that `documentId` gives it. */
export type FindFile = (
  id: string,
) => Effect.Effect<MediaSource | undefined, MediaError | RequestError>;

type Lookup<A> = Effect.Effect<A | undefined, MediaError | RequestError>;

/** An id is that of a file in the conversation, or of a tool's media. */
export interface ResponseDocuments {
  readonly read: (id: string) => Lookup<Document>;
  /** Gives each page as an image, or the reason why it cannot be drawn. */
  readonly draw: (
    id: string,
    pages: ReadonlyArray<number>,
  ) => Lookup<ReadonlyArray<Either.Either<Uint8Array, string>>>;
}

interface Options {
  readonly media: ResponseMedia;
  readonly findFile: FindFile;
  readonly limits: DocumentLimits;
  /** The longest side of a page's picture. */
  readonly maxEdge: number;
}

const withFile = Effect.fnUntraced(
  function* <A>(
    { media, findFile }: Options,
    id: string,
    use: (file: Media, reader: DocumentReader["Type"]) => Effect.Effect<A>,
  ) {
    const source = id.startsWith(DOCUMENT_ID_PREFIX)
      ? yield* findFile(id)
      : (yield* media.locate([id])).get(id);
    const [file] = yield* media.read(source ? [source] : []);
    return file && (yield* use(file, yield* DocumentReader));
  },
  Effect.scoped,
);

export const responseDocuments = (options: Options): ResponseDocuments => {
  const { limits, maxEdge } = options;
  return {
    read: (id) =>
      withFile(options, id, ({ bytes, mimeType }, reader) =>
        // The saved text of a result must stay as it is, since a note gives offsets into it.
        mimeType === "text/plain" && !id.startsWith(DOCUMENT_ID_PREFIX)
          ? Effect.succeed<Document>({ _tag: "Text", text: Buffer.from(bytes).toString() })
          : reader.read(bytes, limits)),
    draw: (id, pages) =>
      withFile(options, id, ({ bytes }, reader) => reader.draw(bytes, pages, maxEdge, limits)),
  };
};
