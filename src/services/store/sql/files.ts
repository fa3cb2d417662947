// An uploaded file is a row that describes it. Its bytes are media with the same id, which it owns.
import { Clock, Effect } from "effect";
import type { Upload } from "../../../domain/documents/uploads.ts";
import { isPlainId } from "../../../domain/ids.ts";
import { digestInSlices } from "../../../domain/slices.ts";
import { runCooperatively } from "../../fibers.ts";
import type { UploadStore } from "../contract.ts";
import {
  insertOrIgnore,
  type QueriesFor,
  type TenantDatabase,
  withExclusiveLock,
  withReadLock,
  withSharedLock,
} from "./database.ts";
import { putMedia, releaseMedia } from "./media.ts";

type Queries = QueriesFor<UploadStore>;

interface FileRow {
  readonly id: string;
  readonly created_at: number;
  readonly expires_at: number | null;
  readonly size: number;
  readonly purpose: string;
  readonly filename: string;
}

const toUpload = ({ id, filename, purpose, size, created_at, expires_at }: FileRow): Upload => ({
  id,
  filename,
  purpose,
  size,
  createdAt: created_at,
  ...(expires_at !== null && { expiresAt: expires_at }),
});

/** A file's row stays until the next sweep. This form keeps the planner off the sweep's index. */
const notExpired = ({ sql }: TenantDatabase, now: number) =>
  sql`COALESCE(expires_at > ${now}, TRUE)`;

export const create: Queries["create"] = Effect.fnUntraced(function* (db, upload, content) {
  const { id, filename, purpose, size, createdAt, expiresAt = null } = upload;
  const row = { id, filename, purpose, size, created_at: createdAt, expires_at: expiresAt };
  const hash = yield* runCooperatively(() => digestInSlices(content.bytes));
  const putContent = putMedia(db, id, id, { ...content, hash });
  yield* withSharedLock(Effect.zipRight(putContent, insertOrIgnore(db, "sluice_files", [row])), db);
});

export const find: Queries["find"] = Effect.fnUntraced(function* (db, ids) {
  const rows = yield* db.sql<FileRow>`
    SELECT * FROM sluice_files
    WHERE tenant = ${db.tenant} AND id ${db.inList(ids.filter(isPlainId))}
      AND ${notExpired(db, yield* Clock.currentTimeMillis)}`;
  return new Map(rows.map((row) => [row.id, toUpload(row)]));
});

const ORDERS = {
  asc: { past: ">", by: "created_at, id", start: { createdAt: -1, id: "" } },
  desc: {
    past: "<",
    by: "created_at DESC, id DESC",
    start: { createdAt: Number.MAX_SAFE_INTEGER, id: "" },
  },
};

export const list: Queries["list"] = Effect.fnUntraced(function* (db, query) {
  const { sql, tenant } = db;
  const { past, by, start } = ORDERS[query.order];
  const { limit, purpose, after = start } = query;
  // The database may refuse other text.
  if (purpose !== undefined && !isPlainId(purpose)) return [];
  yield* db.disableSort;
  const rows = yield* sql<FileRow>`
    SELECT * FROM sluice_files
    WHERE tenant = ${tenant} AND size >= 0
      AND (created_at, id) ${sql.literal(past)} (${after.createdAt}, ${after.id})
      AND purpose = COALESCE(${purpose ?? null}, purpose)
      AND ${notExpired(db, yield* Clock.currentTimeMillis)}
    ORDER BY ${sql.literal(by)} LIMIT ${limit}`;
  return rows.map(toUpload);
}, withReadLock);

export const remove: Queries["remove"] = Effect.fnUntraced(function* (db, id) {
  const [row] = yield* db.sql<Pick<FileRow, "expires_at">>`
    DELETE FROM sluice_files WHERE tenant = ${db.tenant} AND id = ${id} RETURNING expires_at`;
  if (row === undefined) return false;
  yield* releaseMedia(db, [id]);
  return (row.expires_at ?? Infinity) > (yield* Clock.currentTimeMillis);
}, withExclusiveLock);
