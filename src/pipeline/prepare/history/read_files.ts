// Reads the files of a history, and puts what the model is to see in their place. This comes before
// the history's cuts are applied again, so that each has the effect that it had when it was made.
import { Effect, Number, type Scope } from "effect";
import type { Limits } from "../../../domain/config/schema.ts";
import {
  type Entry,
  type FilePart,
  note,
  type Part,
  partsOf,
} from "../../../domain/conversation/context.ts";
import { asText } from "../../../domain/conversation/documents.ts";
import type { Document } from "../../../domain/documents/document.ts";
import {
  documentId,
  documentParts,
  type DocumentRoom,
  fileNotShown,
  isSentWhole,
  wholeFile,
} from "../../../domain/documents/parts.ts";
import { RequestError } from "../../../domain/errors.ts";
import { asString, type JsonObject } from "../../../domain/json.ts";
import { mediaIdOfMarker } from "../../../domain/media/media.ts";
import type { Route } from "../../../domain/protocols/mod.ts";
import { quote } from "../../../domain/text.ts";
import type { TextBudget } from "../../../domain/tools/long_text.ts";
import { scopedReservation } from "../../../services/admission/in_flight.ts";
import { runCooperatively } from "../../../services/fibers.ts";
import { DocumentReader } from "../../../services/media/documents/document_reader.ts";
import type { MediaSource } from "../../../services/media/response_media.ts";
import type { MediaSpool } from "../../../services/media/spool/media_spool.ts";
import type { Store } from "../../../services/store/store.ts";
import { loadFile, localFile, UNNAMED } from "./find_files.ts";
import type { HistoryPiece } from "./restore.ts";
import type { LoadError } from "./stored_items.ts";

const MAX_ATTACHED_TEXT = 4 * 2 ** 20;
/** No text has this many bytes to a token, so it only spares the work of planning a cut of more. */
const BYTES_PER_WINDOW_TOKEN = 16;
/** Once a history's files have given this much text, each further one gets a tool's budget. */
const MAX_TEXT_IN_ALL = 32 * 2 ** 20;

export interface FileOptions {
  readonly tenant: string;
  readonly route: Route;
  readonly limits: Limits;
  /** For a file that a tool returned. */
  readonly textBudget: TextBudget;
  /** The last item of the request's input. */
  readonly newest: JsonObject | undefined;
}

/** Reads the files of one history. */
export interface FileReader {
  readonly readFiles: (
    entries: ReadonlyArray<Entry>,
    piece: HistoryPiece,
  ) => Effect.Effect<ReadonlyArray<Entry>, LoadError, MediaSpool | Store>;
  /** Where each file that has been read is, by its id. */
  readonly sources: ReadonlyMap<string, MediaSource>;
}

/** The text that it gives is counted in `limits.inFlight` until the scope closes. */
export const makeFileReader = Effect.fnUntraced(function* (
  options: FileOptions,
): Effect.fn.Return<FileReader, never, Scope.Scope> {
  const { route: { images: { maxCount }, contextWindow = Infinity }, textBudget, newest } = options;
  const bytes = Math.min(contextWindow * BYTES_PER_WINDOW_TOKEN, MAX_ATTACHED_TEXT);
  const reservation = yield* scopedReservation;
  const sources = new Map<string, MediaSource>();
  const reading = { ...options, sources, stored: new Map() };
  let held = 0;

  const readEntry = Effect.fnUntraced(function* (entry: Entry, piece: HistoryPiece) {
    const given = partsOf(entry);
    if (!given.some(({ _tag }) => _tag === "File")) return entry;
    const isAttached = entry._tag === "Message" && entry.aside === undefined;
    const isNew = isAttached && piece._tag === "Item" && piece.item === newest;
    let pictures = maxCount - countImages(given);
    const parts = yield* Effect.forEach(
      given,
      Effect.fnUntraced(function* (part, at) {
        if (part._tag !== "File") return [part];
        const text = isAttached && held < MAX_TEXT_IN_ALL
          ? { bytes, tokens: Infinity }
          : textBudget;
        const room = { text, pictures: Math.max(pictures, 0), canSee: maxCount > 0 };
        const param = isNew ? `input[${piece.position ?? 0}].content[${at}]` : undefined;
        const shown = yield* showFile(reading, part, room, param);
        pictures -= countImages(shown);
        reservation.forceReserve(held += textLength(shown));
        return shown;
      }),
    );
    return { ...entry, parts: parts.flat() };
  });

  return {
    sources,
    readFiles: (entries, piece) => Effect.forEach(entries, (entry) => readEntry(entry, piece)),
  };
});

interface Reading extends FileOptions {
  readonly sources: Map<string, MediaSource>;
  /** By media marker, since naming a large file many times costs a client nothing. */
  readonly stored: Map<string, ReadFile>;
}

interface ReadFile {
  readonly id: string;
  readonly document: Document;
  readonly size: number;
  readonly source: MediaSource;
}

/** With the `param` of a file in the newest message, one that is past a limit is refused. */
const showFile = Effect.fnUntraced(function* (
  reading: Reading,
  part: FilePart,
  room: DocumentRoom,
  param: string | undefined,
): Effect.fn.Return<ReadonlyArray<Part>, LoadError, MediaSpool | Store> {
  const { tenant, route, sources, stored } = reading;
  const file = yield* localFile(tenant, part);
  if (file === undefined) return route.files ? [part] : [notFetched(part)];
  const { name, data, fields } = file;
  const read = stored.get(data) ?? (yield* readFile(reading, data));
  if (read === undefined) return [fileNotShown(name, "it is no longer kept")];
  if (mediaIdOfMarker(data) !== undefined) stored.set(data, read);

  const { document } = read;
  if (document._tag === "Image") {
    return [note(`The file ${quote(name)} is this image:`), { _tag: "Image", url: data }];
  }
  if (param && document._tag === "Unreadable" && document.isOverLimit) {
    const message = `The file ${quote(name)} cannot be read: ${document.reason}.`;
    return yield* new RequestError({ code: "file_too_large", param, message });
  }
  const named = { ...read, name, id: part.mediaId ?? read.id };
  sources.set(named.id, read.source);
  return isSentWhole(named, route.files)
    ? [wholeFile(named, fields, room)]
    : documentParts(named, room);
});

const NOT_BASE64: Document = { _tag: "Unreadable", reason: "it is not valid base64" };

const readFile = Effect.fnUntraced(function* ({ tenant, limits }: FileOptions, data: string) {
  const loaded = yield* loadFile(tenant, data);
  if (loaded === undefined) return undefined;
  const { source, bytes } = loaded;
  // Text that is not base64 gives no bytes, as does the data URL of an empty file.
  const isInvalid = bytes.length === 0 && "text" in source && !data.endsWith(",");
  const document = isInvalid ? NOT_BASE64 : yield* (yield* DocumentReader).read(bytes, limits);
  const id = yield* runCooperatively(() => documentId(bytes));
  return { id, document, size: bytes.length, source } satisfies ReadFile;
}, Effect.scoped);

const countImages = (parts: ReadonlyArray<Part>): number =>
  parts.filter(({ _tag }) => _tag === "Image").length;

const textLength = (parts: ReadonlyArray<Part>): number =>
  Number.sumAll(parts.flatMap(asText).map((part) => part._tag === "Text" ? part.text.length : 0));

const notFetched = ({ file: { filename, file_url, file_data, file_id } }: FilePart): Part => {
  const [url, id] = [asString(file_url) || asString(file_data), asString(file_id)];
  const name = asString(filename) || url || id || UNNAMED;
  if (url !== "") return fileNotShown(name, "it is at a URL, which this gateway does not fetch");
  return fileNotShown(name, id === "" ? "it has no data" : "no file with that id was uploaded");
};
