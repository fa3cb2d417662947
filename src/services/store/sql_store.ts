import { randomBytes } from "node:crypto";
import type { SqlError } from "@effect/sql/SqlError";
import {
  type Context,
  type Duration,
  Effect,
  Predicate,
  Redacted,
  Schedule,
  type Scope,
} from "effect";
import type { StoreLocation } from "../../domain/config/store_url.ts";
import { ConfigError, StoreError } from "../../domain/errors.ts";
import { isPlainId } from "../../domain/ids.ts";
import { describeCause } from "../../domain/text.ts";
import * as approvals from "./approvals.ts";
import * as conversations from "./conversations.ts";
import type { Database, Partition, Query } from "./database.ts";
import { removeExpired, trimTo } from "./expiry.ts";
import { findItems } from "./items.ts";
import { findMedia } from "./media.ts";
import { migrate } from "./migrations.ts";
import * as responses from "./responses.ts";
import type { Store } from "./store.ts";
import type { TenantStore } from "./tenant_store.ts";

export interface StoreOptions {
  /** How long responses and conversations are kept. For ever by default. */
  readonly retention?: Duration.Duration;
  /** The bytes past which a store in memory lets its oldest go. */
  readonly memorySize: number;
}

const SWEEP_EVERY = "1 minute";

/** About 6 s in all, which outlasts a database's restart. */
const RETRIES = Schedule.intersect(Schedule.exponential("50 millis"), Schedule.recurs(7));

export const openStore = (
  location: StoreLocation,
  { retention, memorySize }: StoreOptions,
): Effect.Effect<Context.Tag.Service<Store>, ConfigError, Scope.Scope> =>
  Effect.gen(function* () {
    const db = yield* connect(location);
    yield* migrate(db);
    const inMemory = location._tag === "Memory";
    if (!inMemory || retention) {
      yield* run(db, removeExpired(db, retention)).pipe(
        Effect.catchAll((error) => Effect.logWarning(error.message)),
        Effect.repeat(Schedule.spaced(SWEEP_EVERY)),
        Effect.interruptible,
        Effect.forkScoped,
      );
    }
    const makeRoom = inMemory ? trimTo(db, memorySize) : Effect.void;
    return {
      of: (tenant: string) => tenantStore({ ...db, tenant }, makeRoom),
      sealKey: yield* sealKeyOf(db),
      ping: Effect.mapError(Effect.asVoid(db.sql`SELECT 1`), toStoreError),
    };
  }).pipe(
    Effect.mapError((error) =>
      new ConfigError({
        message: `store: ${nameOf(location)} cannot be used: ${describeCause(error)}.`,
      })
    ),
  );

const connect = (location: StoreLocation) =>
  location._tag === "Postgres"
    ? Effect.flatMap(
      Effect.tryPromise(() => import("./postgres.ts")),
      ({ openPostgres }) => openPostgres(location.url),
    )
    : Effect.flatMap(
      Effect.tryPromise(() => import("./sqlite.ts")),
      ({ openSqlite }) => openSqlite(location._tag === "Sqlite" ? location.path : undefined),
    );

const nameOf = (location: StoreLocation): string =>
  location._tag === "Sqlite" ? location.path : location._tag === "Memory" ? "memory" : "PostgreSQL";

const sealKeyOf = Effect.fnUntraced(function* ({ sql }: Database) {
  const fresh = randomBytes(32).toString("base64url");
  yield* sql`INSERT INTO sluice_meta VALUES ('seal_key', ${fresh}) ON CONFLICT DO NOTHING`;
  const [row] = yield* sql<
    { value: string }
  >`SELECT value FROM sluice_meta WHERE name = 'seal_key'`;
  return Redacted.make(row?.value ?? fresh);
});

const toStoreError = (error: SqlError) => new StoreError({ reason: describeCause(error) });

const isSqlError = (defect: unknown): defect is SqlError => Predicate.isTagged(defect, "SqlError");

const run = <A>(db: Database, query: Query<A>): Effect.Effect<A, StoreError> =>
  query.pipe(
    // @effect/sql dies of a COMMIT or ROLLBACK that fails.
    Effect.catchAllDefect((defect) =>
      isSqlError(defect) ? Effect.fail(defect) : Effect.die(defect)
    ),
    Effect.retry({ schedule: RETRIES, while: db.isTransient }),
    Effect.mapError(toStoreError),
    Effect.withTracerEnabled(false),
  );

const tenantStore = (db: Partition, makeRoom: Query<void>): TenantStore => {
  type Operation<Args extends Array<unknown>, A> = (db: Partition, ...args: Args) => Query<A>;
  const op = <Args extends Array<unknown>, A>(f: Operation<Args, A>) => (...args: Args) =>
    run(db, Effect.suspend(() => f(db, ...args)));
  const growing = <Args extends Array<unknown>, A>(f: Operation<Args, A>) =>
    op((db, ...args: Args) => Effect.zipRight(makeRoom, f(db, ...args)));
  // A client's id may be text that the database refuses.
  const byId = <Args extends Array<unknown>, A>(f: Operation<[string, ...Args], A>) =>
    op((db, id: string, ...args: Args) =>
      isPlainId(id) ? f(db, id, ...args) : Effect.succeed(undefined)
    );
  return {
    responses: {
      begin: growing(responses.beginResponse),
      renew: op(responses.renewResponse),
      attach: growing(responses.attachMedia),
      finish: op(responses.finishResponse),
      get: byId(responses.getResponse),
      history: byId(responses.responseHistory),
      inputs: byId(responses.responseInputs),
      remove: byId(responses.removeResponse),
    },
    conversations: {
      create: growing(conversations.createConversation),
      get: byId(conversations.getConversation),
      update: byId(conversations.updateConversation),
      remove: byId(conversations.removeConversation),
      history: byId(conversations.conversationHistory),
      items: byId(conversations.conversationPage),
      item: byId(conversations.conversationItem),
      add: byId((db, id, items) =>
        Effect.zipRight(makeRoom, conversations.addToConversation(db, id, items))
      ),
      removeItem: byId(conversations.removeFromConversation),
    },
    approvals: {
      issue: growing(approvals.issueApprovals),
      find: op(approvals.findApprovals),
      claim: op(approvals.claimApproval),
      renew: op(approvals.renewApproval),
      record: op(approvals.recordApproval),
    },
    findItems: op(findItems),
    findMedia: op(findMedia),
  };
};
