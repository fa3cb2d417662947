import type { SqlError } from "@effect/sql/SqlError";
import { Data, Effect } from "effect";
import type { Database } from "./database.ts";

/** A time or a duration in milliseconds. Not BIGINT, which the PostgreSQL driver returns as text. */
const TIME = "DOUBLE PRECISION";
/** A whole number that may pass 2^31. It is exact up to 2^53. */
const SUM = "DOUBLE PRECISION NOT NULL";

/**
 * The statements that build each version of the format from the one before. Never change a version
 * that has been released: add another.
 *
 * If a table has several indexes, do not start one with the tenant. PostgreSQL assumes that a
 * tenant missing from its statistics has few rows, and would scan them all through that index.
 */
const MIGRATIONS: ReadonlyArray<(db: Database) => ReadonlyArray<string>> = [
  ({ bytesType }) => [
    `CREATE TABLE sluice_items (
      tenant TEXT NOT NULL, key TEXT NOT NULL,
      issued INTEGER NOT NULL, body TEXT NOT NULL, memo TEXT,
      PRIMARY KEY (key, tenant))`,
    `CREATE TABLE sluice_links (
      tenant TEXT NOT NULL, key TEXT NOT NULL,
      parent TEXT, place INTEGER NOT NULL, item_id TEXT NOT NULL, item_key TEXT NOT NULL,
      PRIMARY KEY (key, tenant))`,
    "CREATE INDEX sluice_links_by_parent ON sluice_links (parent, tenant)",
    "CREATE INDEX sluice_links_by_item_id ON sluice_links (item_id, tenant)",
    "CREATE INDEX sluice_links_by_item_key ON sluice_links (item_key, tenant)",
    `CREATE TABLE sluice_blobs (
      tenant TEXT NOT NULL, hash TEXT NOT NULL, bytes ${bytesType} NOT NULL,
      PRIMARY KEY (hash, tenant))`,
    `CREATE TABLE sluice_media (
      tenant TEXT NOT NULL, id TEXT NOT NULL, owner TEXT NOT NULL,
      mime_type TEXT NOT NULL, hash TEXT NOT NULL,
      PRIMARY KEY (id, tenant, owner))`,
    "CREATE INDEX sluice_media_by_owner ON sluice_media (owner, tenant)",
    "CREATE INDEX sluice_media_by_hash ON sluice_media (hash, tenant)",
    `CREATE TABLE sluice_responses (
      tenant TEXT NOT NULL, id TEXT NOT NULL,
      created_at ${TIME} NOT NULL, alive_until ${TIME}, cancelling INTEGER NOT NULL,
      tail TEXT, inputs INTEGER NOT NULL,
      title TEXT NOT NULL, rounds TEXT NOT NULL, body TEXT NOT NULL,
      PRIMARY KEY (id, tenant))`,
    "CREATE INDEX sluice_responses_by_tail ON sluice_responses (tail, tenant)",
    "CREATE INDEX sluice_responses_by_age ON sluice_responses (created_at)",
    // This one must start with the tenant. Its always-true condition hides it from other queries.
    `CREATE INDEX sluice_responses_listed ON sluice_responses (tenant, created_at, id)
      WHERE created_at >= 0`,
    `CREATE TABLE sluice_events (
      tenant TEXT NOT NULL, response_id TEXT NOT NULL, last_number INTEGER NOT NULL,
      batch TEXT NOT NULL,
      PRIMARY KEY (tenant, response_id, last_number))`,
    `CREATE TABLE sluice_conversations (
      tenant TEXT NOT NULL, id TEXT NOT NULL,
      created_at ${TIME} NOT NULL, updated_at ${TIME} NOT NULL, tail TEXT, metadata TEXT NOT NULL,
      PRIMARY KEY (id, tenant))`,
    "CREATE INDEX sluice_conversations_by_tail ON sluice_conversations (tail, tenant)",
    "CREATE INDEX sluice_conversations_by_age ON sluice_conversations (updated_at)",
    `CREATE TABLE sluice_approvals (
      tenant TEXT NOT NULL, id TEXT NOT NULL,
      response_id TEXT, expires_at ${TIME}, alive_until ${TIME},
      request TEXT NOT NULL, result TEXT,
      PRIMARY KEY (id, tenant))`,
    "CREATE INDEX sluice_approvals_by_response ON sluice_approvals (response_id, tenant)",
    "CREATE INDEX sluice_approvals_by_expiry ON sluice_approvals (expires_at)",
  ],
  ({ bytesType }) => [
    // Paging. See skips.ts for what a node skips to.
    "ALTER TABLE sluice_links ADD COLUMN skip TEXT",
    `UPDATE sluice_links AS node SET skip = (
      WITH RECURSIVE walk (key, place) AS (
        SELECT node.parent, node.place - 1
        UNION ALL
        SELECT l.parent, l.place - 1 FROM walk CROSS JOIN sluice_links l
        WHERE l.tenant = node.tenant AND l.key = walk.key
          AND walk.place > (node.place & (node.place - 1)))
      SELECT key FROM walk WHERE place = (node.place & (node.place - 1)))
      WHERE place > 0 AND place % 2 = 0`,
    "DROP INDEX sluice_links_by_item_id",
    "CREATE INDEX sluice_links_by_item_id ON sluice_links (item_id, tenant, place)",
    // For a turn of a conversation. See responses.ts.
    "ALTER TABLE sluice_responses ADD COLUMN conversation TEXT",
    "ALTER TABLE sluice_responses ADD COLUMN inherited INTEGER",
    `CREATE INDEX sluice_responses_by_conversation ON sluice_responses (conversation, tenant)
      WHERE conversation IS NOT NULL`,
    "ALTER TABLE sluice_conversations ADD COLUMN failed_input TEXT",
    // The console's list.
    "ALTER TABLE sluice_responses ADD COLUMN api TEXT",
    "ALTER TABLE sluice_responses ADD COLUMN list_fields TEXT",
    // Large values. See chunks.ts. A row with a `chunked_size` has its value there.
    `CREATE TABLE sluice_chunks (
      tenant TEXT NOT NULL, owner TEXT NOT NULL, name TEXT NOT NULL, start INTEGER NOT NULL,
      bytes ${bytesType} NOT NULL,
      PRIMARY KEY (owner, tenant, name, start))`,
    "ALTER TABLE sluice_blobs ADD COLUMN chunked_size INTEGER",
    // Retries. See requests.ts.
    `CREATE TABLE sluice_requests (
      tenant TEXT NOT NULL, id TEXT NOT NULL,
      lookup TEXT NOT NULL, body_digest TEXT NOT NULL, progress TEXT NOT NULL,
      attempt TEXT NOT NULL, alive_until ${TIME} NOT NULL, watched_until ${TIME} NOT NULL,
      keep_for ${TIME} NOT NULL, expires_at ${TIME} NOT NULL, response_id TEXT,
      PRIMARY KEY (id, tenant))`,
    `CREATE INDEX sluice_requests_by_response ON sluice_requests (response_id, tenant)
      WHERE response_id IS NOT NULL`,
    `CREATE INDEX sluice_requests_by_lookup
      ON sluice_requests (lookup, tenant, progress, expires_at)`,
    // Its always-true condition hides it from all queries but the sweep.
    "CREATE INDEX sluice_requests_by_expiry ON sluice_requests (expires_at) WHERE keep_for > 0",
    `CREATE TABLE sluice_request_entries (
      tenant TEXT NOT NULL, request_id TEXT NOT NULL, name TEXT NOT NULL,
      body TEXT NOT NULL, chunked_size INTEGER,
      PRIMARY KEY (request_id, tenant, name))`,
    `CREATE TABLE sluice_request_events (
      tenant TEXT NOT NULL, request_id TEXT NOT NULL, attempt TEXT NOT NULL,
      last_number INTEGER NOT NULL, batch TEXT NOT NULL,
      PRIMARY KEY (request_id, tenant, attempt, last_number))`,
    // Uploads. See files.ts.
    `CREATE TABLE sluice_files (
      tenant TEXT NOT NULL, id TEXT NOT NULL, created_at ${TIME} NOT NULL, expires_at ${TIME},
      size INTEGER NOT NULL, purpose TEXT NOT NULL, filename TEXT NOT NULL,
      PRIMARY KEY (id, tenant))`,
    "CREATE INDEX sluice_files_by_age ON sluice_files (created_at)",
    "CREATE INDEX sluice_files_by_expiry ON sluice_files (expires_at) WHERE expires_at IS NOT NULL",
    // This one must start with the tenant. Its always-true condition hides it from other queries.
    "CREATE INDEX sluice_files_listed ON sluice_files (tenant, created_at, id) WHERE size >= 0",
    // Chat completions. See answers.ts.
    `CREATE TABLE sluice_answers (
      tenant TEXT NOT NULL, id TEXT NOT NULL,
      response_id TEXT NOT NULL, fingerprint TEXT NOT NULL, items TEXT NOT NULL,
      PRIMARY KEY (id, tenant))`,
    "CREATE INDEX sluice_answers_by_response ON sluice_answers (response_id, tenant)",
    // OAuth. See credentials.ts.
    `CREATE TABLE sluice_credentials (
      id TEXT PRIMARY KEY, value TEXT NOT NULL, holder TEXT NOT NULL, alive_until ${TIME} NOT NULL)`,
    // Usage. See usage.ts.
    `CREATE TABLE sluice_usage (
      day TEXT NOT NULL, tenant TEXT NOT NULL, upstream TEXT NOT NULL, model TEXT NOT NULL,
      input_tokens ${SUM}, cached_tokens ${SUM},
      output_tokens ${SUM}, reasoning_tokens ${SUM},
      model_calls ${SUM}, estimated_calls ${SUM},
      tool_calls ${SUM},
      PRIMARY KEY (day, tenant, upstream, model))`,
    `CREATE TABLE sluice_usage_writers (
      id TEXT PRIMARY KEY, last_batch INTEGER NOT NULL, written_at ${TIME} NOT NULL)`,
  ],
];

const LATEST_FORMAT = String(MIGRATIONS.length);

/** A row of `sluice_meta`, which holds the format version and the seal key. */
export interface MetaRow {
  readonly value: string;
}

export class NewerFormat extends Data.TaggedError("NewerFormat")<{ readonly found: string }> {
  override get message(): string {
    return `its format is version ${this.found}, and this Sluice knows only up to version ` +
      `${MIGRATIONS.length}. Upgrade Sluice, or name another store`;
  }
}

/** The statements that would bring the store up to date. It fails if there is no store yet. */
const findPending = Effect.fnUntraced(function* (db: Database) {
  const [row] = yield* db.sql<MetaRow>`SELECT value FROM sluice_meta WHERE name = 'format'`;
  const found = row?.value ?? "0";
  if (!(Number(found) <= MIGRATIONS.length)) return yield* new NewerFormat({ found });
  return MIGRATIONS.slice(Number(found)).flatMap((migration) => migration(db));
});

/** Whether there is a store of the latest format. Nothing is written. */
export const isUpToDate = (db: Database): Effect.Effect<boolean, SqlError | NewerFormat> =>
  Effect.map(findPending(db), (pending) => pending.length === 0);

/** Runs in one transaction. Processes that start together take turns. */
const applyPending = (db: Database) =>
  db.sql.withTransaction(Effect.gen(function* () {
    const { sql } = db;
    yield* db.lock("migrations", "exclusive");
    yield* sql`CREATE TABLE IF NOT EXISTS sluice_meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)`;
    const pending = yield* findPending(db);
    if (pending.length === 0) return;
    for (const statement of pending) yield* sql.unsafe(statement);
    yield* sql`
      INSERT INTO sluice_meta VALUES ('format', ${LATEST_FORMAT})
      ON CONFLICT (name) DO UPDATE SET value = excluded.value`;
  }));

/** Brings the format up to date. If it already is, nothing is written, so a standby will do. */
export const migrate = (db: Database): Effect.Effect<void, SqlError | NewerFormat> =>
  isUpToDate(db).pipe(
    Effect.catchTag("SqlError", () => Effect.succeed(false)),
    Effect.flatMap((isCurrent) => isCurrent ? Effect.void : applyPending(db)),
  );
