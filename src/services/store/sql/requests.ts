// A request's row says which attempt holds it. Only that attempt can add entries and events, so one
// that was taken for dead cannot go on beside the attempt that replaced it.
import type { Fragment } from "@effect/sql/Statement";
import { Clock, Effect } from "effect";
import { parseJsonOrThrow, stringifyJson } from "../../../domain/json.ts";
import { jsonLengthUpTo } from "../../../domain/json_pieces.ts";
import type { RequestProgress, RequestRecord } from "../../../domain/request_record.ts";
import { leaseExpiry, type RequestRecords } from "../contract.ts";
import * as chains from "./chains.ts";
import { CHUNK_SIZE, putLargeJson, readLargeJson, removeChunks } from "./chunks.ts";
import {
  insertOrIgnore,
  type QueriesFor,
  type Query,
  type QueryGen,
  type TenantDatabase,
  withExclusiveLock,
  withReadLock,
  withSharedLock,
} from "./database.ts";
import { readBatches, toBatches } from "./event_batches.ts";

type Queries = QueriesFor<RequestRecords>;

interface RequestRow {
  readonly id: string;
  readonly attempt: string;
  readonly body_digest: string;
  readonly progress: RequestProgress;
  /** When the attempt's lease expires, or 0 once the attempt is over. */
  readonly alive_until: number;
  /** Until when a repeat counts as waiting for the attempt. */
  readonly watched_until: number;
}

/** A repeat that waits extends this when half of it is left, so most of its polls only read. */
const WATCH_MILLIS = 10_000;

const toRecord = (row: RequestRow, now: number): RequestRecord => ({
  id: row.id,
  attempt: row.attempt,
  bodyDigest: row.body_digest,
  progress: row.progress,
  aliveUntil: row.alive_until >= now ? row.alive_until : undefined,
});

export const find: Queries["find"] = Effect.fnUntraced(function* ({ sql, tenant }, lookup, among) {
  const now = yield* Clock.currentTimeMillis;
  for (const progress of among) {
    const [row] = yield* sql<RequestRow>`
      SELECT * FROM sluice_requests
      WHERE tenant = ${tenant} AND lookup = ${lookup} AND progress = ${progress}
        AND expires_at > ${now}
      ORDER BY expires_at DESC LIMIT 1`;
    if (row) return toRecord(row, now);
  }
  return undefined;
});

export const watch: Queries["watch"] = Effect.fnUntraced(function* ({ sql, tenant }, id) {
  const now = yield* Clock.currentTimeMillis;
  const [row] = yield* sql<RequestRow>`
    SELECT * FROM sluice_requests WHERE tenant = ${tenant} AND id = ${id} AND expires_at > ${now}`;
  if (row && row.alive_until >= now && row.watched_until < now + WATCH_MILLIS / 2) {
    yield* sql`
      UPDATE sluice_requests SET watched_until = ${now + WATCH_MILLIS}
      WHERE tenant = ${tenant} AND id = ${id}`;
  }
  return row && toRecord(row, now);
});

export const create: Queries["create"] = Effect.fnUntraced(function* (db, record) {
  const { sql, tenant } = db;
  const { id, attempt, lookup, bodyDigest, keepFor } = record;
  const now = yield* Clock.currentTimeMillis;
  if (record.supersedes) {
    // A repeat that is already waiting for one of them can still read it by its id.
    yield* sql`
      UPDATE sluice_requests SET lookup = id
      WHERE tenant = ${tenant} AND lookup = ${lookup} AND progress IN ('RanTool', 'Ended')
        AND alive_until < ${now}`;
  }
  const row = {
    tenant,
    id,
    attempt,
    lookup,
    body_digest: bodyDigest,
    progress: "Started",
    alive_until: yield* leaseExpiry,
    watched_until: 0,
    keep_for: keepFor,
    expires_at: now + keepFor,
  };
  const inserted = yield* sql`
    INSERT INTO sluice_requests ${sql.insert(row)} ON CONFLICT DO NOTHING RETURNING id`;
  if (inserted.length > 0) return true;
  // The row that is in the way may have expired since the last sweep.
  if (yield* removeExpired(db, id, now)) return yield* create(db, record);
  // Or this may be the retry of an insert that was committed just before its connection was lost.
  return (yield* holderOf(db, id)) === attempt;
});

const holderOf = ({ sql, tenant }: TenantDatabase, id: string): Query<string | undefined> =>
  sql<RequestRow>`SELECT attempt FROM sluice_requests WHERE tenant = ${tenant} AND id = ${id}`
    .pipe(Effect.map(([row]) => row?.attempt));

export const takeOver: Queries["takeOver"] = Effect.fnUntraced(function* (db, record, attempt) {
  const { sql, tenant } = db;
  const { id, progress } = record;
  const now = yield* Clock.currentTimeMillis;
  const taken = yield* sql`
    UPDATE sluice_requests
    SET attempt = ${attempt}, alive_until = ${yield* leaseExpiry}, expires_at = keep_for + ${now}
    WHERE tenant = ${tenant} AND id = ${id} AND progress = ${progress}
      AND (attempt = ${attempt} OR (attempt = ${record.attempt} AND alive_until < ${now}))
    RETURNING id`;
  if (taken.length === 0) return false;
  yield* sql`DELETE FROM sluice_request_events WHERE tenant = ${tenant} AND request_id = ${id}`;
  return true;
}, withSharedLock);

export const renew: Queries["renew"] = Effect.fnUntraced(function* (db, holders) {
  const { sql, tenant, inList } = db;
  const now = yield* Clock.currentTimeMillis;
  const rows = yield* sql<RequestRow>`
    UPDATE sluice_requests SET alive_until = ${yield* leaseExpiry}, expires_at = keep_for + ${now}
    WHERE tenant = ${tenant} AND id ${inList(holders.map(({ id }) => id))}
      AND attempt ${inList(holders.map(({ attempt }) => attempt))} AND alive_until > 0
    RETURNING attempt, watched_until`;
  return rows.filter((row) => row.watched_until >= now).map(({ attempt }) => attempt);
}, withSharedLock);

export const write: Queries["write"] = Effect.fnUntraced(function* (db, { id, attempt }, change) {
  const { sql, tenant } = db;
  const { progress, entries, events, storedResponse } = change;
  const held = yield* sql`
    UPDATE sluice_requests
    SET progress = ${progress}, alive_until = ${change.release ? 0 : yield* leaseExpiry},
      expires_at = keep_for + ${yield* Clock.currentTimeMillis},
      response_id = COALESCE(${storedResponse ?? null}, response_id)
    WHERE tenant = ${tenant} AND id = ${id} AND attempt = ${attempt} RETURNING id`;
  if (held.length === 0) return (yield* holderOf(db, id)) === undefined;

  if (storedResponse !== undefined) {
    const owners = yield* sql`
      SELECT 1 FROM sluice_responses WHERE tenant = ${tenant} AND id = ${storedResponse}`;
    // The response was deleted before the record had been tied to it.
    if (owners.length === 0) return yield* Effect.as(removeWhere(db, sql`id = ${id}`), true);
  }
  for (const [name, value] of entries) yield* putEntry(db, id, name, value);
  for (const batch of toBatches(events)) {
    yield* insertOrIgnore(db, "sluice_request_events", [{ request_id: id, attempt, ...batch }]);
  }
  return true;
}, withSharedLock);

const putEntry = Effect.fnUntraced(
  function* (db: TenantDatabase, id: string, name: string, value: unknown): QueryGen<void> {
    const content = jsonLengthUpTo(value, CHUNK_SIZE) > CHUNK_SIZE
      ? { body: "", chunked_size: yield* putLargeJson(db, { owner: id, name }, value) }
      : { body: stringifyJson(value), chunked_size: null };
    const row = { tenant: db.tenant, request_id: id, name, ...content };
    yield* db.sql`
      INSERT INTO sluice_request_entries ${db.sql.insert(row)}
      ON CONFLICT (request_id, tenant, name)
      DO UPDATE SET body = excluded.body, chunked_size = excluded.chunked_size`;
  },
);

export const readEntry: Queries["readEntry"] = Effect.fnUntraced(function* (db, id, name) {
  const [row] = yield* db.sql<{ body: string; chunked_size: number | null }>`
    SELECT body, chunked_size FROM sluice_request_entries
    WHERE tenant = ${db.tenant} AND request_id = ${id} AND name = ${name}`;
  if (row?.chunked_size == null) return row && parseJsonOrThrow(row.body);
  return yield* readLargeJson(db, { owner: id, name }, row.chunked_size);
});

export const readEvents: Queries["readEvents"] = (db, { id, attempt }, after, maxSize) => {
  const source = db.sql`
    sluice_request_events WHERE tenant = ${db.tenant} AND request_id = ${id} AND attempt = ${attempt}`;
  return readBatches(db, source, after, maxSize);
};

export const history: Queries["history"] = (db, key, only) =>
  withReadLock(chains.read(db, key ?? null, only ?? "model"), db);

export const discard: Queries["discard"] = (db, { id, attempt }, { isEmpty }) => {
  const isHeld = db.sql`id = ${id} AND attempt = ${attempt}`;
  return isEmpty ? removeRows(db, isHeld) : withSharedLock(removeWhere(db, isHeld), db);
};

/** Removes a record if it expires by `time`. A key's record may have been made anew meanwhile. */
export const removeExpired = (db: TenantDatabase, id: string, time: number): Query<boolean> =>
  withExclusiveLock(removeWhere(db, db.sql`id = ${id} AND expires_at <= ${time}`), db);

/** The caller must hold the exclusive lock. */
export const removeForResponse = (db: TenantDatabase, responseId: string): Query<unknown> =>
  removeWhere(db, db.sql`response_id = ${responseId}`);

const removeRows = ({ sql, tenant }: TenantDatabase, condition: Fragment) =>
  sql<Pick<RequestRow, "id">>`
    DELETE FROM sluice_requests WHERE tenant = ${tenant} AND ${condition} RETURNING id`;

/** Removes records with all that they hold. False if there were none. Call it in a transaction. */
const removeWhere = Effect.fnUntraced(
  function* (db: TenantDatabase, condition: Fragment): QueryGen<boolean> {
    const { sql, tenant, inList } = db;
    const ids = (yield* removeRows(db, condition)).map(({ id }) => id);
    if (ids.length === 0) return false;
    for (const table of ["sluice_request_entries", "sluice_request_events"]) {
      yield* sql`DELETE FROM ${sql(table)} WHERE tenant = ${tenant} AND request_id ${inList(ids)}`;
    }
    yield* removeChunks(db, ids);
    return true;
  },
);
