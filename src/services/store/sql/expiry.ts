// Deletes old data: what has expired, and the oldest in a store in memory that has grown too large.
import { Clock, Duration, Effect } from "effect";
import { yieldToEventLoop } from "../../fibers.ts";
import { APPROVAL_TTL, remove as approval } from "./approvals.ts";
import { remove as conversation } from "./conversations.ts";
import type { Database, Query } from "./database.ts";
import { remove as file } from "./files.ts";
import { removeExpired as request } from "./requests.ts";
import { remove as response } from "./responses.ts";

const REMOVE = { response, conversation, approval, request, file };

interface Candidate {
  readonly kind: keyof typeof REMOVE;
  readonly tenant: string;
  readonly id: string;
  readonly expires_at: number;
}

const BATCH_SIZE = 100;

/**
 * The files that have expired, the oldest responses, conversations and files from before `cutoff`,
 * and the approvals and requests that expire before `expiry`. Each table has its own LIMIT, or
 * every write to a full store would sort all its rows.
 */
const findOldest = ({ sql }: Database, cutoff: number, expiry: number, now: number) =>
  sql<Candidate>`
    SELECT * FROM (
      SELECT 'response' AS kind, tenant, id, created_at AS age, 0 AS expires_at
      FROM sluice_responses
      WHERE created_at < ${cutoff} AND (alive_until IS NULL OR alive_until < ${now})
      ORDER BY created_at LIMIT ${BATCH_SIZE}) responses
    UNION ALL SELECT * FROM (
      SELECT 'conversation' AS kind, tenant, id, updated_at, 0 FROM sluice_conversations
      WHERE updated_at < ${cutoff} ORDER BY updated_at LIMIT ${BATCH_SIZE}) conversations
    UNION ALL SELECT * FROM (
      SELECT 'approval' AS kind, tenant, id, expires_at - ${APPROVAL_TTL}, 0 FROM sluice_approvals
      WHERE expires_at < ${expiry} ORDER BY expires_at LIMIT ${BATCH_SIZE}) approvals
    UNION ALL SELECT * FROM (
      SELECT 'request' AS kind, tenant, id, expires_at - keep_for, expires_at FROM sluice_requests
      WHERE expires_at < ${expiry} AND alive_until < ${now} AND keep_for > 0
      ORDER BY expires_at LIMIT ${BATCH_SIZE}) requests
    UNION ALL SELECT * FROM (
      SELECT 'file' AS kind, tenant, id, created_at, 0 FROM sluice_files
      WHERE created_at < ${cutoff} ORDER BY created_at LIMIT ${BATCH_SIZE}) files
    UNION ALL SELECT * FROM (
      SELECT 'file' AS kind, tenant, id, 0 AS age, 0 FROM sluice_files
      WHERE expires_at <= ${now} ORDER BY expires_at LIMIT ${BATCH_SIZE}) expired_files
    ORDER BY age LIMIT ${BATCH_SIZE}`;

/** Removes what `find` returns, one transaction at a time, until none is left or `isDone`. */
const removeOldest = Effect.fnUntraced(
  function* (db: Database, find: Query<ReadonlyArray<Candidate>>, isDone: Query<boolean>) {
    while (!(yield* isDone)) {
      const batch = yield* find;
      for (const { kind, tenant, id, expires_at } of batch) {
        yield* REMOVE[kind]({ ...db, tenant }, id, expires_at);
        if (yield* isDone) return;
        // SQLite's queries are synchronous, so a long sweep would otherwise block all other I/O.
        yield* yieldToEventLoop;
      }
      if (batch.length < BATCH_SIZE) return;
    }
  },
);

/** Removes what has expired, and the responses, conversations and files older than `retention`. */
export const removeExpired = (db: Database, retention?: Duration.Duration): Query<void> =>
  Effect.flatMap(Clock.currentTimeMillis, (now) => {
    const cutoff = retention ? now - Duration.toMillis(retention) : 0;
    return removeOldest(db, findOldest(db, cutoff, now, now), Effect.succeed(false));
  });

/** Removes the oldest data from a SQLite database until it takes at most `size` bytes. */
export const trimToSize = (db: Database, size: number): Query<void> =>
  Effect.flatMap(Clock.currentTimeMillis, (now) => {
    const usage = db.sql<{ used: number }>`
          SELECT page_count * page_size AS used FROM pragma_page_count, pragma_page_size`;
    const oldest = findOldest(db, Number.MAX_SAFE_INTEGER, Number.MAX_SAFE_INTEGER, now);
    return removeOldest(db, oldest, Effect.map(usage, ([row]) => (row?.used ?? 0) <= size));
  });
