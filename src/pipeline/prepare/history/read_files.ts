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
import { toParts } from "../../../domain/conversation/parts.ts";
import {
  documentId,
  documentParts,
  type DocumentRoom,
  fileNotShown,
  isSentWhole,
  type NamedDocument,
  wholeFile,
} from "../../../domain/documents/parts.ts";
import { isOwnFileId } from "../../../domain/documents/uploads.ts";
import { RequestError } from "../../../domain/errors.ts";
import { asObjects, asString, type JsonObject, withoutEmpty } from "../../../domain/json.ts";
import { mediaIdOfMarker, mediaMarker } from "../../../domain/media/media.ts";
import type { Route } from "../../../domain/protocols/mod.ts";
import { checkImages, noSuchFile, typeOfItem } from "../../../domain/responses/input.ts";
import { quote } from "../../../domain/text.ts";
import type { TextBudget } from "../../../domain/tools/long_text.ts";
import { scopedReservation } from "../../../services/admission/in_flight.ts";
import { DocumentReader } from "../../../services/media/documents/document_reader.ts";
import { locateMedia } from "../../../services/media/read.ts";
import { type MediaSource, readSources } from "../../../services/media/response_media.ts";
import type { MediaSpool } from "../../../services/media/spool/media_spool.ts";
import { Store } from "../../../services/store/store.ts";
import type { HistoryPiece } from "./restore.ts";
import type { LoadError } from "./stored_items.ts";

/** More than any window holds, for when the window is not known. */
const MAX_ATTACHED_TEXT = 4 * 2 ** 20;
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

export type FileServices = MediaSpool | Store | Scope.Scope;

/** Whether a piece may give entries that hold a file, or that name an uploaded one. */
export const mayHaveFiles = (piece: HistoryPiece): boolean => {
  const isFile = ({ _tag }: { readonly _tag: string }) => _tag === "File";
  if (piece._tag === "Cut") return false;
  if (piece._tag === "Entries") return piece.entries.flatMap(partsOf).some(isFile);
  if (piece._tag === "Exchange") return piece.exchange.result.some(isFile);
  const { content, output } = piece.item;
  return asString(output).startsWith("data:application/pdf") ||
    asObjects(content ?? output).some(({ type }) => type === "input_file");
};

/**
 * Refuses the message that a request ends with if a file in it does not exist, since its user can
 * see why. In an earlier item that would fail every later turn as well.
 */
export const checkNewFiles = Effect.fnUntraced(function* (
  { tenant, route }: Pick<FileOptions, "tenant" | "route">,
  item: JsonObject | undefined,
  position: number,
): Effect.fn.Return<void, LoadError, Store> {
  if (item === undefined || typeOfItem(item) !== "message") return;
  yield* checkImages(item, ["input", position]);
  for (const [at, part] of asObjects(item.content).entries()) {
    const id = asString(part.file_id);
    const isNeeded = part.type === "input_file"
      ? !dataOf(part)
      : part.type === "input_image" && !part.image_url;
    if (id === "" || !isNeeded) continue;
    const exists = isOwnFileId(id) ? yield* findUpload(tenant, id) : route.files;
    if (!exists) return yield* noSuchFile(id, ["input", position, "content", at]);
  }
});

const findUpload = Effect.fnUntraced(function* (tenant: string, id: string) {
  const { files } = (yield* Store).forTenant(tenant);
  return files && (yield* files.find([id])).get(id);
});

/** Some clients give a data URL as the `file_url`, and some an address as the `file_data`. */
const dataOf = ({ file_data, file_url }: JsonObject): string | undefined =>
  [file_data, file_url].map(asString).find((text) => text !== "" && !/^https?:/i.test(text));

/** A file whose bytes Sluice has, or has had. */
interface LocalFile {
  readonly name: string;
  /** The fields of its `input_file`, with a data URL, base64 or a media marker in `file_data`. */
  readonly fields: JsonObject & { readonly file_data: string };
}

const UNNAMED = "unnamed";

const localFile = Effect.fnUntraced(function* (tenant: string, { file }: FilePart) {
  const { file_id, file_url, ...fields } = file;
  const data = dataOf(file);
  const id = asString(file_id);
  if (data === undefined && !isOwnFileId(id)) return undefined;
  const upload = data === undefined ? yield* findUpload(tenant, id) : undefined;
  const filename = asString(file.filename) || upload?.filename;
  return {
    name: filename ?? (id || UNNAMED),
    fields: withoutEmpty({ ...fields, filename, file_data: data ?? mediaMarker(id) }),
  } as LocalFile;
});

/** Gives a file's bytes and where they are, unless they are gone. */
const loadFile = Effect.fnUntraced(function* (tenant: string, { fields }: LocalFile) {
  const id = mediaIdOfMarker(fields.file_data);
  const source: MediaSource | undefined = id === undefined
    ? { text: fields.file_data }
    : (yield* locateMedia(tenant, [id])).get(id);
  const [media] = yield* readSources(tenant, source ? [source] : []);
  return source && media && { source, bytes: media.bytes };
});

/** Finds the file that has this id among some entries. */
export const findFile = Effect.fnUntraced(function* (
  tenant: string,
  entries: ReadonlyArray<Entry>,
  id: string,
): Effect.fn.Return<MediaSource | undefined, LoadError, MediaSpool | Store> {
  for (const part of entries.flatMap(partsOf)) {
    const file = part._tag === "File" ? yield* localFile(tenant, part) : undefined;
    const loaded = file && (yield* Effect.scoped(loadFile(tenant, file)));
    if (loaded && documentId(loaded.bytes) === id) return loaded.source;
  }
  return undefined;
});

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
  { tenant, route, limits, textBudget, newest }: FileOptions,
): Effect.fn.Return<FileReader, never, Scope.Scope> {
  const reader = yield* DocumentReader;
  const reservation = yield* scopedReservation;
  const sources = new Map<string, MediaSource>();
  let held = 0;

  /** With a `param`, a file that is past a limit is refused. */
  const readFile = Effect.fnUntraced(
    function* (part: FilePart, room: DocumentRoom, param: string | undefined) {
      const file = yield* localFile(tenant, part);
      if (file === undefined) return route.files ? [part] : [notFetched(part)];
      const { name, fields } = file;
      const loaded = yield* loadFile(tenant, file);
      if (loaded === undefined) return [fileNotShown(name, "it is no longer kept")];
      const { source, bytes } = loaded;
      if (bytes.length === 0 && "text" in source && !/(^|,)\s*$/.test(source.text.slice(-8))) {
        return [fileNotShown(name, "it is not valid base64")];
      }

      const document = yield* reader.read(bytes, limits);
      if (document._tag === "Image") return imageParts(file);
      if (param && document._tag === "Unreadable" && document.isOverLimit) {
        const message = `The file ${quote(name)} cannot be read: ${document.reason}.`;
        return yield* new RequestError({ code: "file_too_large", param, message });
      }
      const id = part.mediaId ?? documentId(bytes);
      sources.set(id, source);
      const named: NamedDocument = { id, name, document, size: bytes.length };
      return isSentWhole(named, route.files)
        ? [wholeFile(named, fields, room)]
        : documentParts(named, room);
    },
    Effect.scoped,
  );

  const readEntry = Effect.fnUntraced(function* (entry: Entry, piece: HistoryPiece) {
    const given = partsOf(entry);
    if (!given.some(({ _tag }) => _tag === "File")) return entry;
    const isAttached = entry._tag === "Message" && entry.aside === undefined;
    const position = isAttached && piece._tag === "Item" && piece.item === newest && piece.position;
    const { maxCount } = route.images;
    let pictures = maxCount - countImages(given);
    const parts: Array<Part> = [];
    for (const [at, part] of given.entries()) {
      const text = isAttached && held < MAX_TEXT_IN_ALL
        ? { bytes: MAX_ATTACHED_TEXT, tokens: Infinity }
        : textBudget;
      const room = { text, pictures: Math.max(pictures, 0), canSee: maxCount > 0 };
      const param = typeof position === "number" ? `input[${position}].content[${at}]` : undefined;
      const shown = part._tag === "File" ? yield* readFile(part, room, param) : [part];
      parts.push(...shown);
      if (part._tag !== "File") continue;
      pictures -= countImages(shown);
      reservation.forceReserve(held += textLength(shown));
    }
    return { ...entry, parts };
  });

  return {
    sources,
    readFiles: (entries, piece) => Effect.forEach(entries, (entry) => readEntry(entry, piece)),
  };
});

const countImages = (parts: ReadonlyArray<Part>): number =>
  parts.filter(({ _tag }) => _tag === "Image").length;

const textLength = (parts: ReadonlyArray<Part>): number =>
  Number.sumAll(parts.flatMap(asText).map((part) => part._tag === "Text" ? part.text.length : 0));

const imageParts = ({ name, fields }: LocalFile): ReadonlyArray<Part> => [
  note(`The file ${quote(name)} is this image:`),
  ...toParts([{ type: "input_image", image_url: fields.file_data }]),
];

const notFetched = ({ file: { filename, file_url, file_data, file_id } }: FilePart): Part => {
  const [url, id] = [asString(file_url) || asString(file_data), asString(file_id)];
  const name = asString(filename) || url || id || UNNAMED;
  if (url !== "") return fileNotShown(name, "it is at a URL, which this gateway does not fetch");
  return fileNotShown(name, id === "" ? "it has no data" : "no file with that id was uploaded");
};
