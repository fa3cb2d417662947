// SQLite's calls are synchronous, so its own wait for a lock would stall the whole process. Here it
// never waits. A transaction that finds the database locked sleeps, and then begins again.
import { TransactionConnection } from "@effect/sql/SqlClient";
import type { Connection } from "@effect/sql/SqlConnection";
import { SqlError } from "@effect/sql/SqlError";
import { Clock, Duration, Effect, Option, Schedule } from "effect";
import { codeOf, LockTimeout, type Query, type Transaction } from "./database.ts";

const POLL = Schedule.union(Schedule.exponential("1 millis"), Schedule.spaced("20 millis"));

const isBusy = (error: unknown): boolean =>
  error instanceof SqlError && codeOf(error).startsWith("SQLITE_BUSY");

/**
 * Makes a function that retries while the database is locked, for at most `LockTimeout`. Those who
 * wait form a queue and only the first polls, so that many cost no more than one.
 */
export const makeLockRetry: Effect.Effect<Transaction> = Effect.map(
  Effect.makeSemaphore(1),
  (queue) => (attempt) =>
    Effect.catchIf(attempt, isBusy, () =>
      Effect.gen(function* () {
        const deadline = (yield* Clock.currentTimeMillis) + Duration.toMillis(yield* LockTimeout);
        return yield* queue.withPermits(1)(Effect.retry(attempt, {
          schedule: POLL,
          while: (error) =>
            Effect.map(Clock.currentTimeMillis, (now) => isBusy(error) && now < deadline),
        }));
      })),
);

/** One open database. */
interface Driver {
  readonly connection: Connection;
  /** Runs SQL, and leaves no statement open even if it fails. */
  readonly exec: (text: string) => Query<unknown>;
  /** The same, off the main thread. Nothing else may use the connection until it has ended. */
  readonly execInThread: (text: string) => Query<unknown>;
  /** Ends the transaction, if one is open. */
  readonly rollBack: Query<unknown>;
}

interface Transactions {
  /** Sees the last commit, and does not wait for a writer in another process. */
  readonly read: Transaction;
  readonly write: Transaction;
  /** Has the connection to itself, outside any transaction. */
  readonly alone: Transaction;
  /** Has the open transaction commit off the main thread, where it may wait for the disk. */
  readonly expectLargeCommit: Effect.Effect<void>;
}

/**
 * Each transaction takes its lock through `exec`, before any prepared statement runs. A prepared
 * statement that met a lock would stay open, since libsql cannot reset one, and every COMMIT would
 * fail until it was garbage collected.
 */
export const makeTransactions = Effect.fnUntraced(function* (
  { connection, exec, execInThread, rollBack }: Driver,
): Effect.fn.Return<Transactions> {
  const alone = (yield* Effect.makeSemaphore(1)).withPermits(1);
  let isLarge = false;
  const commit = Effect.suspend(() =>
    isLarge ? Effect.uninterruptible(execInThread("COMMIT")) : exec("COMMIT")
  );
  const beginningWith = (begin: string) =>
    Effect.map(makeLockRetry, (retryWhileLocked): Transaction => (work) => {
      const attempt = Effect.suspend(() => {
        isLarge = false;
        return exec(begin);
      }).pipe(
        Effect.zipRight(Effect.provideService(work, TransactionConnection, [connection, 0])),
        Effect.zipLeft(commit),
        Effect.onError(() => Effect.ignore(rollBack)),
        alone,
      );
      return Effect.flatMap(
        Effect.serviceOption(TransactionConnection),
        (outer) => Option.isSome(outer) ? work : retryWhileLocked(attempt),
      );
    });
  return {
    // BEGIN alone takes no lock until something is read.
    read: yield* beginningWith("BEGIN; PRAGMA schema_version"),
    write: yield* beginningWith("BEGIN IMMEDIATE"),
    alone,
    expectLargeCommit: Effect.sync(() => void (isLarge = true)),
  };
});
