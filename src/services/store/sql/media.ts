// Bytes are stored once, as a blob under their hash. A media id has one row for each of its owners
// (an item, an approval, a response or an upload), and a blob is deleted with its last owner.
import type { Fragment } from "@effect/sql/Statement";
import { Effect } from "effect";
import type { Media } from "../../../domain/conversation/history.ts";
import { isPlainId } from "../../../domain/ids.ts";
import { asObject, parseJsonOrThrow } from "../../../domain/json.ts";
import {
  encodeFile,
  type ExtractedJson,
  FILE_FIELDS,
  type HashedMedia,
} from "../../../domain/media/inline_files.ts";
import { asBuffer, mediaIdOfMarker } from "../../../domain/media/media.ts";
import { typeOfItem } from "../../../domain/responses/input.ts";
import { asBytes, CHUNK_SIZE, putLargeBytes, readLargeBytes, removeChunks } from "./chunks.ts";
import { insertOrIgnore, type Query, type QueryGen, type TenantDatabase } from "./database.ts";

type Ids = ReadonlyArray<string>;

export const putMedia = Effect.fnUntraced(function* (
  db: TenantDatabase,
  owner: string,
  id: string,
  { mimeType, bytes, hash }: HashedMedia,
): QueryGen<void> {
  const { sql, tenant } = db;
  const found = yield* sql`SELECT 1 FROM sluice_blobs WHERE tenant = ${tenant} AND hash = ${hash}`;
  if (found.length === 0) yield* putBlob(db, hash, bytes);
  yield* insertOrIgnore(db, "sluice_media", [{ id, owner, mime_type: mimeType, hash }]);
});

const putBlob = (db: TenantDatabase, hash: string, bytes: Uint8Array): Query<unknown> => {
  const insert = (fields: { readonly bytes: Buffer; readonly chunked_size?: number }) =>
    insertOrIgnore(db, "sluice_blobs", [{ hash, ...fields }]);
  if (bytes.length <= CHUNK_SIZE) return insert({ bytes: asBuffer(bytes) });
  return Effect.zipRight(
    insert({ bytes: Buffer.alloc(0), chunked_size: bytes.length }),
    putLargeBytes(db, { owner: hash, name: "" }, bytes),
  );
};

/** The size of `sluice_blobs b`. Both databases know a value's length without reading it. */
export const blobSize = ({ sql }: TenantDatabase): Fragment =>
  sql.literal("COALESCE(b.chunked_size, length(b.bytes))");

/** Adds an owner to media that is already stored. */
export const shareMedia = (db: TenantDatabase, owner: string, ids: Ids): Query<unknown> =>
  db.sql`
    INSERT INTO sluice_media (tenant, id, owner, mime_type, hash)
    SELECT DISTINCT tenant, id, CAST(${owner} AS TEXT), mime_type, hash FROM sluice_media
    WHERE tenant = ${db.tenant} AND id ${db.inList(ids)}
    ON CONFLICT DO NOTHING`;

interface MediaRow {
  readonly id: string;
  readonly mime_type: string;
  readonly hash: string;
  readonly size: number;
  /** The blob, or its first slice. It is empty if the blob is in chunks. */
  readonly bytes: ArrayBuffer;
}

export const findMedia = Effect.fnUntraced(function* (
  db: TenantDatabase,
  ids: Ids,
): QueryGen<ReadonlyMap<string, Media>> {
  const media = new Map<string, Media>();
  if (ids.length === 0) return media;
  const rows = yield* db.sql<MediaRow>`
    SELECT found.*, ${blobSize(db)} AS size, ${sliceFrom(db, 0)} AS bytes FROM (
      SELECT DISTINCT id, mime_type, hash FROM sluice_media
      WHERE tenant = ${db.tenant} AND id ${db.inList(ids.filter(isPlainId))}
    ) found CROSS JOIN sluice_blobs b WHERE b.tenant = ${db.tenant} AND b.hash = found.hash`;
  for (const row of rows) {
    const bytes = yield* readRest(db, row);
    if (bytes) media.set(row.id, { mimeType: row.mime_type, bytes });
  }
  return media;
});

const sliceFrom = ({ sql, blobSlice }: TenantDatabase, at: number) =>
  blobSlice === undefined ? sql`b.bytes` : sql`substr(b.bytes, ${at + 1}, ${blobSlice})`;

/** The whole of a blob, or nothing if it is deleted meanwhile. */
const readRest = Effect.fnUntraced(function* (
  db: TenantDatabase,
  { hash, size, bytes }: MediaRow,
): QueryGen<Uint8Array | undefined> {
  if (bytes.byteLength === size) return asBytes(bytes);
  if (bytes.byteLength === 0) return yield* readLargeBytes(db, { owner: hash, name: "" }, size);
  const whole = Buffer.alloc(size);
  whole.set(asBytes(bytes));
  for (let at = bytes.byteLength; at < size;) {
    const [slice] = yield* db.sql<Pick<MediaRow, "bytes">>`
      SELECT ${sliceFrom(db, at)} AS bytes FROM sluice_blobs b
      WHERE b.tenant = ${db.tenant} AND b.hash = ${hash}`;
    if (slice === undefined) return undefined;
    whole.set(asBytes(slice.bytes), at);
    at += slice.bytes.byteLength;
  }
  return whole;
});

export const findMediaSizes = (db: TenantDatabase, ids: Ids): Query<ReadonlyMap<string, number>> =>
  Effect.map(
    db.sql<{ id: string; size: number }>`
      SELECT found.id, ${blobSize(db)} AS size FROM (
        SELECT DISTINCT id, hash FROM sluice_media
        WHERE tenant = ${db.tenant} AND id ${db.inList(ids.filter(isPlainId))}
      ) found CROSS JOIN sluice_blobs b WHERE b.tenant = ${db.tenant} AND b.hash = found.hash`,
    (rows) => new Map(rows.map(({ id, size }) => [id, size])),
  );

/** Removes these owners, and deletes the blobs that then have none. */
export const releaseMedia = Effect.fnUntraced(
  function* (db: TenantDatabase, owners: Ids): QueryGen<void> {
    const { sql, tenant, inList } = db;
    const released = yield* sql<{ hash: string }>`
      DELETE FROM sluice_media WHERE tenant = ${tenant} AND owner ${inList(owners)} RETURNING hash`;
    if (released.length === 0) return;
    const hashes = released.map(({ hash }) => hash);
    const deleted = yield* sql<{ hash: string; chunked_size: number | null }>`
      DELETE FROM sluice_blobs
      WHERE tenant = ${tenant} AND hash ${inList(hashes)} AND NOT EXISTS (
        SELECT 1 FROM sluice_media m WHERE m.tenant = ${tenant} AND m.hash = sluice_blobs.hash)
      RETURNING hash, chunked_size`;
    const chunked = deleted.flatMap((blob) => blob.chunked_size === null ? [] : blob.hash);
    if (chunked.length > 0) yield* removeChunks(db, chunked);
  },
);

// A file that arrives inside JSON, as base64, is stored as media too. A marker takes its place.

const MARKER_FIELD = new RegExp(`"(${FILE_FIELDS.join("|")})":"([^"]{1,64})"`, "g");

export const putFiles = (db: TenantDatabase, owner: string, json: ExtractedJson): Query<void> =>
  Effect.forEach(json.files, ([id, file]) => putMedia(db, owner, id, file), { discard: true });

interface StoredJson {
  readonly json: string;
  /** The fields whose markers are left as they are. */
  readonly skipFields?: ReadonlyArray<string>;
}

const CONTENT_FIELDS = ["image_url", "file_data"];

/** The fields in which each type of item may keep its markers. Any other may be read as text. */
const LAZY_FIELDS = new Map([
  ["message", CONTENT_FIELDS],
  ["agent_message", CONTENT_FIELDS],
  ["function_call_output", [...CONTENT_FIELDS, "output"]],
  ["custom_tool_call_output", [...CONTENT_FIELDS, "output"]],
  ["computer_call_output", CONTENT_FIELDS],
  ["video_read_call_output", CONTENT_FIELDS],
  ["image_generation_call", ["result"]],
]);

/** The fields of a stored item whose files need not be loaded with it, when it is for the model. */
export const lazyFields = (json: string, hasRecord: boolean): ReadonlyArray<string> => {
  if (markedIds({ json }).length === 0) return [];
  const fields = LAZY_FIELDS.get(typeOfItem(asObject(JSON.parse(json)))) ?? [];
  return hasRecord ? [...fields, "result"] : fields;
};

/** Parses stored JSON and puts its files back. One query loads the files of all the values. */
export const restoreFiles = (
  db: TenantDatabase,
  values: ReadonlyArray<StoredJson>,
): Query<ReadonlyArray<unknown>> =>
  Effect.map(
    findMedia(db, values.flatMap(markedIds)),
    (files) => values.map((value) => parseWithFiles(value, files)),
  );

const markedIds = ({ json, skipFields = [] }: StoredJson): Ids =>
  [...json.matchAll(MARKER_FIELD)].flatMap(([, field = "", value = ""]) =>
    skipFields.includes(field) ? [] : mediaIdOfMarker(value) ?? []
  );

function parseWithFiles(stored: StoredJson, files: ReadonlyMap<string, Media>): unknown {
  const { json, skipFields = [] } = stored;
  if (files.size === 0) return parseJsonOrThrow(json);
  return parseJsonOrThrow(json, (field, value) => {
    if (typeof value !== "string" || skipFields.includes(field)) return value;
    const file = FILE_FIELDS.includes(field) && files.get(mediaIdOfMarker(value) ?? "");
    return file ? encodeFile(file) : value;
  });
}
