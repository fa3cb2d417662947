// Finds out whether the store can be written, by writing to it. A full disk and a read-only server
// both go on answering reads.
import { randomBytes } from "node:crypto";
import type { SqlError } from "@effect/sql/SqlError";
import { Duration, Effect, Fiber } from "effect";
import { StoreError } from "../../../domain/errors.ts";
import { describeCause } from "../../../domain/text.ts";
import { codeOf, type Database, LockTimeout, withoutRetries } from "./database.ts";

/** However often it is pinged, the database is written once in this time. */
const CACHE_FOR = Duration.seconds(1);
const TIMEOUT = Duration.seconds(2);
const LOCK_TIMEOUT = Duration.seconds(1);

/** A full disk often has room left for one small row, but not for a response. */
const SMALL_WRITE = 8;
const LARGE_WRITE = 256 * 1024;

/** SQLite's result codes and PostgreSQL's SQLSTATEs. */
const CAUSES = [
  { code: /^(SQLITE_FULL|53100)$/, reason: "its disk is full", isDisk: true },
  { code: /^(SQLITE_IOERR|58030)/, reason: "its disk is failing or over a quota", isDisk: true },
  { code: /^(SQLITE_READONLY|25006)/, reason: "its database is read-only", isDisk: false },
  { code: /^SQLITE_BUSY/, reason: "another program has locked its database", isDisk: false },
];

const causeOf = (error: SqlError) => CAUSES.find(({ code }) => code.test(codeOf(error)));

/** A failure whose reason names nothing private, and so may be shown to anyone. */
export class UnwritableStoreError extends StoreError {}

interface Ping {
  readonly ping: Effect.Effect<void, StoreError>;
  /** Reports a query's failure. If the disk was at fault, the next ping writes more. */
  readonly noteFailure: (error: SqlError) => Effect.Effect<void>;
}

export const makePing = Effect.fnUntraced(function* (db: Database): Effect.fn.Return<Ping> {
  let size = SMALL_WRITE;
  const noteFailure = (error: SqlError) =>
    Effect.sync(() => {
      if (causeOf(error)?.isDisk) size = LARGE_WRITE;
    });

  const write = Effect.suspend(() => {
    // Random, so that the database can neither compress it nor skip it as unchanged.
    const value = randomBytes(size / 2).toString("hex");
    size = SMALL_WRITE;
    return db.sql.withTransaction(Effect.zipRight(
      db.lock("ping", "shared"),
      db.sql`
        INSERT INTO sluice_meta VALUES ('ping', ${value})
        ON CONFLICT (name) DO UPDATE SET value = excluded.value`,
    ));
  });

  // It runs in a fiber of its own, so that a caller who leaves does not cut it short for the rest.
  const latest = yield* withoutRetries(write).pipe(
    Effect.provideService(LockTimeout, LOCK_TIMEOUT),
    Effect.tapError(noteFailure),
    Effect.mapError((error) => {
      const cause = causeOf(error);
      return cause
        ? new UnwritableStoreError({ reason: cause.reason })
        : new StoreError({ reason: describeCause(error) });
    }),
    Effect.timeoutFail({
      duration: TIMEOUT,
      onTimeout: () => new StoreError({ reason: "it did not answer in time" }),
    }),
    Effect.either,
    Effect.interruptible,
    Effect.forkDaemon,
    Effect.cachedWithTTL(CACHE_FOR),
  );
  const ping = Effect.uninterruptible(latest).pipe(
    Effect.flatMap(Fiber.join),
    Effect.flatten,
    Effect.asVoid,
  );
  return { ping, noteFailure };
});
