// An item is stored once, under the hash of its content. Its id is kept apart, in the chain nodes
// that refer to it, so that items which differ only in id share a row.
import type { Fragment } from "@effect/sql/Statement";
import { Effect, Schema } from "effect";
import type { HistoryItem, StoredContent } from "../../../domain/conversation/history.ts";
import { RoundRecord } from "../../../domain/conversation/sealed.ts";
import { fromJson } from "../../../domain/decode.ts";
import { digest, isPlainId } from "../../../domain/ids.ts";
import { asObject } from "../../../domain/json.ts";
import { type ExtractedJson, extractFilesInSlices } from "../../../domain/media/inline_files.ts";
import { withoutCredentials } from "../../../domain/responses/input.ts";
import type { Sliced } from "../../../domain/slices.ts";
import { runWithFewerPauses } from "./chunks.ts";
import { insertOrIgnore, type Query, type QueryGen, type TenantDatabase } from "./database.ts";
import { blobSize, lazyFields, putFiles, releaseMedia, restoreFiles, shareMedia } from "./media.ts";

const RoundRecordJson = fromJson(RoundRecord);
const encodeRecord = Schema.encodeSync(RoundRecordJson);
const decodeRecord = Schema.decodeSync(RoundRecordJson);

export const hashKey = (...parts: ReadonlyArray<string>): string =>
  digest(parts.join("\n")).slice(0, 32);

interface EncodedItem {
  readonly key: string;
  readonly body: ExtractedJson;
  readonly memo: string | null;
  /** The ids of stored media that the item refers to. */
  readonly media: ReadonlyArray<string>;
}

function* encodeItem({ item, memo, media = [] }: HistoryItem): Sliced<EncodedItem> {
  const { id, ...fields } = withoutCredentials(item);
  const body = yield* extractFilesInSlices(fields);
  const record = memo ? encodeRecord(memo) : null;
  return { key: hashKey(body.json, record ?? ""), body, memo: record, media };
}

/** Each item as it is to be stored, or nothing for one that `isStored` says needs no encoding. */
export const encodeItems = (
  items: ReadonlyArray<HistoryItem>,
  isStored: (partial: StoredContent) => boolean,
): Effect.Effect<ReadonlyArray<EncodedItem | undefined>> =>
  runWithFewerPauses(() => encodeEach(items, isStored));

function* encodeEach(
  items: ReadonlyArray<HistoryItem>,
  isStored: (partial: StoredContent) => boolean,
): Sliced<ReadonlyArray<EncodedItem | undefined>> {
  const encoded: Array<EncodedItem | undefined> = [];
  for (const item of items) {
    encoded.push(item.partial && isStored(item.partial) ? undefined : yield* encodeItem(item));
  }
  return encoded;
}

/** What `selectItems` gives of the item once it is stored, when only keys are asked for. */
export const contentOf = ({ key, body, memo }: EncodedItem): StoredContent => ({
  key,
  itemSize: Buffer.byteLength(body.json),
  memoSize: Buffer.byteLength(memo ?? ""),
});

/** `issued` marks Sluice's own output, which `findItems` prefers to a client's copy of it. */
export const putItems = Effect.fnUntraced(function* (
  db: TenantDatabase,
  items: ReadonlyArray<EncodedItem>,
  issued: 0 | 1,
): QueryGen<void> {
  // Transactions that insert rows in the same order cannot deadlock over them.
  const sorted = items.toSorted((a, b) => a.key < b.key ? -1 : 1);
  const rows = sorted.map(({ key, body, memo }) => ({ key, issued, body: body.json, memo }));
  yield* insertOrIgnore(db, "sluice_items", rows);
  for (const { key, body, media } of sorted) {
    if (body.files.size > 0) yield* putFiles(db, key, body);
    if (media.length > 0) yield* shareMedia(db, key, media);
  }
});

export interface ItemRow {
  readonly item_id: string;
  readonly body: string;
  /** The item's `RoundRecord`, as JSON. */
  readonly memo: string | null;
}

/** A client gets whole items. For the model, media stay as markers, and are read when sent. */
export type Audience = "model" | "client";

export const decodeItems = (
  db: TenantDatabase,
  rows: ReadonlyArray<ItemRow>,
  audience: Audience,
): Query<ReadonlyArray<HistoryItem>> => {
  const stored = rows.map((row) => ({
    json: row.body,
    skipFields: audience === "model" ? lazyFields(row.body, row.memo !== null) : [],
  }));
  return Effect.map(restoreFiles(db, stored), (bodies) =>
    rows.map(({ item_id, memo }, i) => ({
      item: { id: item_id, ...asObject(bodies[i]) },
      memo: memo === null ? undefined : decodeRecord(memo),
    })));
};

interface KeyRow {
  readonly item_id: string;
  readonly key: string;
  readonly body_size: number;
  readonly memo_size: number | null;
}

/** Runs a query that has an `item_id` and the table `sluice_items i`, given its other columns. */
export const selectItems = (
  db: TenantDatabase,
  view: Audience | "keys",
  query: <Row extends object>(columns: Fragment) => Query<ReadonlyArray<Row>>,
): Query<ReadonlyArray<HistoryItem>> => {
  if (view !== "keys") {
    const rows = query<ItemRow>(db.sql.literal("i.body, i.memo"));
    return Effect.flatMap(rows, (rows) => decodeItems(db, rows, view));
  }
  // Both databases know these lengths without reading the text.
  const columns = "i.key, octet_length(i.body) AS body_size, octet_length(i.memo) AS memo_size";
  return Effect.map(
    query<KeyRow>(db.sql.literal(columns)),
    (rows) =>
      rows.map(({ item_id, key, body_size, memo_size }) => ({
        item: { id: item_id },
        partial: { key, itemSize: body_size, memoSize: memo_size ?? 0 },
      })),
  );
};

/** The bytes of the body of `sluice_items i` and of its media. PostgreSQL's driver gives text. */
export const sizeWithMedia = (db: TenantDatabase): Fragment =>
  db.sql`
    octet_length(i.body) + COALESCE((
      SELECT SUM(${blobSize(db)}) FROM sluice_media m CROSS JOIN sluice_blobs b
      WHERE m.tenant = ${db.tenant} AND m.owner = i.key
        AND b.tenant = ${db.tenant} AND b.hash = m.hash
    ), 0)`;

export const findItems = Effect.fnUntraced(function* (
  db: TenantDatabase,
  ids: ReadonlyArray<string>,
  only?: "keys",
): QueryGen<ReadonlyMap<string, HistoryItem>> {
  const { sql, tenant, inList } = db;
  const items = yield* selectItems(db, only ?? "model", (columns) =>
    sql`
      SELECT found.item_id, ${columns} FROM (
        SELECT DISTINCT item_id, item_key FROM sluice_links
        WHERE tenant = ${tenant} AND item_id ${inList(ids.filter(isPlainId))}
      ) found CROSS JOIN sluice_items i WHERE i.tenant = ${tenant} AND i.key = found.item_key
      ORDER BY i.issued`);
  return new Map(items.map((found) => [String(found.item.id), found]));
});

/** The keys of those partial items whose content is still stored. */
export const storedKeys = Effect.fnUntraced(function* (
  { sql, tenant, inList }: TenantDatabase,
  items: ReadonlyArray<HistoryItem>,
): QueryGen<ReadonlySet<string>> {
  const keys = items.flatMap(({ partial }) => partial?.key ?? []);
  const rows = keys.length === 0 ? [] : yield* sql<{ key: string }>`
    SELECT key FROM sluice_items WHERE tenant = ${tenant} AND key ${inList(keys)}`;
  return new Set(rows.map(({ key }) => key));
});

/** Deletes those of the items that no chain refers to any more. */
export const releaseItems = Effect.fnUntraced(
  function* (db: TenantDatabase, keys: ReadonlyArray<string>): QueryGen<void> {
    const { sql, tenant, inList } = db;
    const deleted = yield* sql<{ key: string }>`
      DELETE FROM sluice_items WHERE tenant = ${tenant} AND key ${inList(keys)} AND NOT EXISTS (
        SELECT 1 FROM sluice_links l WHERE l.tenant = ${tenant} AND l.item_key = sluice_items.key)
      RETURNING key`;
    yield* releaseMedia(db, deleted.map(({ key }) => key));
  },
);
