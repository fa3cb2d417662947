// An item is kept once, under the hash of what it holds. Its id belongs to the links that list it.
import { Effect, Schema } from "effect";
import type { HistoryItem } from "../../../domain/conversation/history.ts";
import { RoundRecord } from "../../../domain/conversation/sealed.ts";
import { digest, isPlainId } from "../../../domain/ids.ts";
import { asObject } from "../../../domain/json.ts";
import { withoutSecrets } from "../../../domain/responses/input.ts";
import { insertMissing, type Partition, type Queries, type Query } from "./database.ts";
import { releaseMedia, shareMedia } from "./media.ts";
import { pack, type Packed, putFiles, unpacker } from "./packing.ts";

const MemoJson = Schema.parseJson(RoundRecord);
const encodeMemo = Schema.encodeSync(MemoJson);
const decodeMemo = Schema.decodeSync(MemoJson);

export const keyOf = (...parts: ReadonlyArray<string>): string =>
  digest(parts.join("\n")).slice(0, 32);

export interface PackedItem {
  readonly key: string;
  readonly body: Packed;
  readonly memo: string | null;
  readonly media: ReadonlyArray<string>;
}

export const packItem = ({ item, memo, media = [] }: HistoryItem): PackedItem => {
  const { id, ...fields } = withoutSecrets(item);
  const body = pack(fields);
  const memoJson = memo ? encodeMemo(memo) : null;
  return { key: keyOf(body.json, memoJson ?? ""), body, memo: memoJson, media };
};

/** `issued` marks Sluice's own output, which a client's copy under the same id never hides. */
export const putItems = Effect.fnUntraced(function* (
  db: Partition,
  items: ReadonlyArray<PackedItem>,
  issued: boolean,
): Queries<void> {
  // Writers that take rows in one order cannot deadlock over them.
  const sorted = items.toSorted((a, b) => a.key < b.key ? -1 : 1);
  const rows = sorted.map(({ key, body, memo }) => ({
    key,
    issued: Number(issued),
    body: body.json,
    memo,
  }));
  yield* insertMissing(db, "sluice_items", rows);
  for (const { key, body, media } of sorted) {
    if (body.files.size > 0) yield* putFiles(db, key, body);
    if (media.length > 0) yield* shareMedia(db, key, media);
  }
});

export interface ItemRow {
  readonly item_id: string;
  readonly body: string;
  readonly memo: string | null;
}

/** For the model, images stay as markers, since most of a long history's are never sent. */
export type Reader = "model" | "client";

export const readItems = (
  db: Partition,
  rows: ReadonlyArray<ItemRow>,
  reader: Reader,
): Query<ReadonlyArray<HistoryItem>> => {
  const bodies = rows.map((row) => ({
    row,
    json: row.body,
    except: reader === "model" ? deferredField(row) : undefined,
  }));
  return Effect.map(unpacker(db, bodies), (read) =>
    bodies.map((body) => ({
      item: { id: body.row.item_id, ...asObject(read(body)) },
      memo: body.row.memo === null ? undefined : decodeMemo(body.row.memo),
    })));
};

const deferredField = ({ body, memo }: ItemRow): string | undefined => {
  if (memo !== null) return "result";
  if (!body.includes('"image_url"')) return undefined;
  // Other items may go upstream unread.
  const { type = "message" } = asObject(JSON.parse(body));
  return type === "message" || type === "function_call_output" ? "image_url" : undefined;
};

export const findItems = Effect.fnUntraced(function* (
  db: Partition,
  ids: ReadonlyArray<string>,
): Queries<ReadonlyMap<string, HistoryItem>> {
  const { sql, tenant, among } = db;
  const rows = yield* sql<ItemRow>`
    SELECT found.item_id, i.body, i.memo FROM (
      SELECT DISTINCT item_id, item_key FROM sluice_links
      WHERE tenant = ${tenant} AND item_id ${among(ids.filter(isPlainId))}
    ) found CROSS JOIN sluice_items i WHERE i.tenant = ${tenant} AND i.key = found.item_key
    ORDER BY i.issued`;
  const items = yield* readItems(db, rows, "model");
  return new Map(items.map((found) => [String(found.item.id), found]));
});

/** Removes those of the items that nothing lists any more. */
export const releaseItems = Effect.fnUntraced(
  function* (db: Partition, keys: ReadonlyArray<string>): Queries<void> {
    const { sql, tenant, among } = db;
    const gone = yield* sql<{ key: string }>`
      DELETE FROM sluice_items WHERE tenant = ${tenant} AND key ${among(keys)} AND NOT EXISTS (
        SELECT 1 FROM sluice_links l WHERE l.tenant = ${tenant} AND l.item_key = sluice_items.key)
      RETURNING key`;
    yield* releaseMedia(db, gone.map(({ key }) => key));
  },
);
