import { Clock, Duration, Effect } from "effect";
import { yieldToEventLoop } from "../../fibers.ts";
import { removeApproval, UNSTORED_FOR } from "./approvals.ts";
import { removeConversation } from "./conversations.ts";
import type { Database, Query } from "./database.ts";
import { removeResponse } from "./responses.ts";

const REMOVERS = {
  response: removeResponse,
  conversation: removeConversation,
  approval: removeApproval,
};

interface Old {
  readonly kind: keyof typeof REMOVERS;
  readonly tenant: string;
  readonly id: string;
}

const BATCH = 100;

/**
 * The oldest of what was last written before `before`, and of approvals that end before `due`. Each
 * table has its own limit, or a full store would be sorted whole on every write.
 */
const oldest = ({ sql }: Database, before: number, due: number, now: number) =>
  sql<Old>`
    SELECT * FROM (
      SELECT 'response' AS kind, tenant, id, created_at AS age FROM sluice_responses
      WHERE created_at < ${before} AND (alive_until IS NULL OR alive_until < ${now})
      ORDER BY created_at LIMIT ${BATCH}) responses
    UNION ALL SELECT * FROM (
      SELECT 'conversation' AS kind, tenant, id, updated_at FROM sluice_conversations
      WHERE updated_at < ${before} ORDER BY updated_at LIMIT ${BATCH}) conversations
    UNION ALL SELECT * FROM (
      SELECT 'approval' AS kind, tenant, id, expires_at - ${UNSTORED_FOR} FROM sluice_approvals
      WHERE expires_at < ${due} ORDER BY expires_at LIMIT ${BATCH}) approvals
    ORDER BY age LIMIT ${BATCH}`;

/** Removes the oldest, each in a transaction of its own, until there is none or it is `enough`. */
const removeOldest = Effect.fnUntraced(
  function* (db: Database, find: Query<ReadonlyArray<Old>>, enough: Query<boolean>) {
    while (!(yield* enough)) {
      const batch = yield* find;
      for (const { kind, tenant, id } of batch) {
        yield* REMOVERS[kind]({ ...db, tenant }, id);
        if (yield* enough) return;
        // SQLite's queries are synchronous, and sockets are waiting.
        yield* yieldToEventLoop;
      }
      if (batch.length < BATCH) return;
    }
  },
);

/** Removes the approvals that have run out, and all that is older than `retention`. */
export const removeExpired = (
  db: Database,
  retention: Duration.Duration | undefined,
): Query<void> =>
  Effect.flatMap(Clock.currentTimeMillis, (now) => {
    const before = retention ? now - Duration.toMillis(retention) : 0;
    return removeOldest(db, oldest(db, before, now, now), Effect.succeed(false));
  });

/** Keeps a SQLite database within `size` bytes. */
export const trimTo = (db: Database, size: number): Query<void> =>
  Effect.flatMap(Clock.currentTimeMillis, (now) =>
    removeOldest(
      db,
      oldest(db, Number.MAX_SAFE_INTEGER, Number.MAX_SAFE_INTEGER, now),
      Effect.map(
        db.sql<{ used: number }>`
          SELECT page_count * page_size AS used FROM pragma_page_count, pragma_page_size`,
        ([row]) => (row?.used ?? 0) <= size,
      ),
    ));
