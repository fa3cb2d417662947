// Finds the bytes of the files that a history names: in the request, the spool or the store.
import { Effect, type Scope } from "effect";
import { type Entry, type FilePart, partsOf } from "../../../domain/conversation/context.ts";
import type { InputItem } from "../../../domain/conversation/history.ts";
import { documentId } from "../../../domain/documents/parts.ts";
import { isOwnFileId } from "../../../domain/documents/uploads.ts";
import type { StoreError } from "../../../domain/errors.ts";
import { asObjects, asString, type JsonObject } from "../../../domain/json.ts";
import { mediaIdOfMarker, mediaMarker } from "../../../domain/media/media.ts";
import type { Route } from "../../../domain/protocols/mod.ts";
import { checkImages, noSuchFile, typeOfItem } from "../../../domain/responses/input.ts";
import { abbreviate } from "../../../domain/text.ts";
import { runCooperatively } from "../../../services/fibers.ts";
import { locateMedia } from "../../../services/media/read.ts";
import { type MediaSource, readSources } from "../../../services/media/response_media.ts";
import type { MediaSpool } from "../../../services/media/spool/media_spool.ts";
import { Store } from "../../../services/store/store.ts";
import type { HistoryPiece } from "./restore.ts";
import type { LoadError } from "./stored_items.ts";

/** Whether a piece may give entries that hold a file. */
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
  tenant: string,
  route: Route,
  { item, position = 0 }: InputItem,
): Effect.fn.Return<void, LoadError, Store> {
  if (typeOfItem(item) !== "message") return;
  yield* checkImages(item, ["input", position]);
  for (const [at, part] of asObjects(item.content).entries()) {
    const id = asString(part.file_id);
    if (id === "" || part.image_url || dataOf(part)) continue;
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
  [file_data, file_url].map(asString).find((text) => text !== "" && !/^\w{1,16}:\/\//.test(text));

/** A file whose bytes Sluice has, or has had. */
export interface LocalFile {
  readonly name: string;
  /** A data URL, base64 or a media marker. */
  readonly data: string;
  /** The fields of an `input_file` that holds `data`. */
  readonly fields: JsonObject;
}

export const UNNAMED = "unnamed";

/** Gives nothing for a file that only the model server could find. */
export const localFile = Effect.fnUntraced(function* (
  tenant: string,
  { file }: FilePart,
): Effect.fn.Return<LocalFile | undefined, StoreError, Store> {
  const { file_id, file_url, ...fields } = file;
  const id = asString(file_id);
  const given = dataOf(file);
  if (given === undefined && !isOwnFileId(id)) return undefined;
  const upload = given === undefined ? yield* findUpload(tenant, id) : undefined;
  const filename = asString(file.filename) || upload?.filename;
  const data = given ?? mediaMarker(id);
  return {
    name: abbreviate(filename ?? (id || UNNAMED)),
    data,
    fields: { ...fields, filename, file_data: data },
  };
});

export interface LoadedFile {
  readonly source: MediaSource;
  /** They are counted in `limits.inFlight` until the scope closes. */
  readonly bytes: Uint8Array;
}

/** Gives nothing if the file is gone. */
export const loadFile = Effect.fnUntraced(function* (
  tenant: string,
  data: string,
): Effect.fn.Return<LoadedFile | undefined, LoadError, MediaSpool | Store | Scope.Scope> {
  const id = mediaIdOfMarker(data);
  const source = id === undefined ? { text: data } : (yield* locateMedia(tenant, [id])).get(id);
  const [media] = yield* readSources(tenant, source ? [source] : []);
  return source && media && { source, bytes: media.bytes };
});

/** Finds the file that has this `documentId` among some entries. */
export const findFile = Effect.fnUntraced(function* (
  tenant: string,
  entries: ReadonlyArray<Entry>,
  id: string,
): Effect.fn.Return<MediaSource | undefined, LoadError, MediaSpool | Store> {
  for (const part of entries.flatMap(partsOf)) {
    const file = part._tag === "File" ? yield* localFile(tenant, part) : undefined;
    const loaded = file && (yield* Effect.scoped(loadFile(tenant, file.data)));
    if (loaded && (yield* runCooperatively(() => documentId(loaded.bytes))) === id) {
      return loaded.source;
    }
  }
  return undefined;
});
