// Bytes are kept once, under their hash. Each id that stands for them has a row for each owner (an
// item, an approval or a response), and they go with their last owner.
import { Effect } from "effect";
import type { Media } from "../../../domain/conversation/history.ts";
import { digest, isPlainId } from "../../../domain/ids.ts";
import { asBuffer } from "../../../domain/media/media.ts";
import { insertMissing, type Partition, type Queries, type Query } from "./database.ts";

export interface HashedMedia extends Media {
  readonly hash: string;
}

export const hashed = (media: Media): HashedMedia => ({ ...media, hash: digest(media.bytes) });

export const putMedia = Effect.fnUntraced(function* (
  db: Partition,
  owner: string,
  id: string,
  { mimeType, bytes, hash }: HashedMedia,
): Queries<void> {
  const { sql, tenant } = db;
  const known = yield* sql`SELECT 1 FROM sluice_blobs WHERE tenant = ${tenant} AND hash = ${hash}`;
  if (known.length === 0) {
    yield* insertMissing(db, "sluice_blobs", [{ hash, bytes: asBuffer(bytes) }]);
  }
  yield* insertMissing(db, "sluice_media", [{ id, owner, mime_type: mimeType, hash }]);
});

/** Gives media that is already stored another owner. */
export const shareMedia = (
  { sql, tenant, among }: Partition,
  owner: string,
  ids: ReadonlyArray<string>,
): Query<unknown> =>
  sql`
    INSERT INTO sluice_media (tenant, id, owner, mime_type, hash)
    SELECT DISTINCT tenant, id, CAST(${owner} AS TEXT), mime_type, hash FROM sluice_media
    WHERE tenant = ${tenant} AND id ${among(ids)}
    ON CONFLICT DO NOTHING`;

export const findMedia = (
  { sql, tenant, among }: Partition,
  ids: ReadonlyArray<string>,
): Query<ReadonlyMap<string, Media>> =>
  ids.length === 0 ? Effect.succeed(new Map()) : Effect.map(
    sql<{ id: string; mime_type: string; bytes: ArrayBuffer }>`
      SELECT found.id, found.mime_type, b.bytes FROM (
        SELECT DISTINCT id, mime_type, hash FROM sluice_media
        WHERE tenant = ${tenant} AND id ${among(ids.filter(isPlainId))}
      ) found CROSS JOIN sluice_blobs b WHERE b.tenant = ${tenant} AND b.hash = found.hash`,
    (rows) =>
      new Map(rows.map((row) => [row.id, { mimeType: row.mime_type, bytes: view(row.bytes) }])),
  );

/** One driver gives a Buffer and the other an ArrayBuffer. */
const view = (bytes: ArrayBuffer | Uint8Array): Uint8Array =>
  bytes instanceof Uint8Array ? bytes : new Uint8Array(bytes);

export const releaseMedia = Effect.fnUntraced(
  function* (db: Partition, owners: ReadonlyArray<string>): Queries<void> {
    const { sql, tenant, among } = db;
    const released = yield* sql<{ hash: string }>`
      DELETE FROM sluice_media WHERE tenant = ${tenant} AND owner ${among(owners)} RETURNING hash`;
    if (released.length === 0) return;
    yield* sql`
      DELETE FROM sluice_blobs
      WHERE tenant = ${tenant} AND hash ${among(released.map(({ hash }) => hash))} AND NOT EXISTS (
        SELECT 1 FROM sluice_media m WHERE m.tenant = ${tenant} AND m.hash = sluice_blobs.hash)`;
  },
);
