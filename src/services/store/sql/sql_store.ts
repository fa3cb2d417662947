// Opens a database, and builds the store from the queries in this folder.
import { randomBytes } from "node:crypto";
import type { SqlError } from "@effect/sql/SqlError";
import { type Cause, Duration, Effect, identity, Redacted, Schedule, type Scope } from "effect";
import { LRUCache } from "lru-cache";
import type { StoreLocation } from "../../../domain/config/fields.ts";
import { ConfigError, StoreError } from "../../../domain/errors.ts";
import { isPlainId } from "../../../domain/ids.ts";
import { describeCause, escapeName } from "../../../domain/text.ts";
import type { UsageQuery, UsageRow } from "../../../domain/usage.ts";
import type { StoreOptions, StoreService, TenantStore } from "../contract.ts";
import * as answers from "./answers.ts";
import * as approvals from "./approvals.ts";
import { makeChainCaches } from "./chain_cache.ts";
import * as conversations from "./conversations.ts";
import * as credentials from "./credentials.ts";
import {
  codeOf,
  type Database,
  isSqlError,
  LockTimeout,
  type Query,
  type TenantDatabase,
  withReadLock,
  withRetries,
} from "./database.ts";
import * as events from "./events.ts";
import { removeExpired, trimToSize } from "./expiry.ts";
import * as files from "./files.ts";
import { loadItems } from "./item_loader.ts";
import { findItems } from "./items.ts";
import { findMedia, findMediaSizes } from "./media.ts";
import { isUpToDate, type MetaRow, migrate, type NewerFormat } from "./migrations.ts";
import { makePing } from "./ping.ts";
import * as requests from "./requests.ts";
import * as responses from "./responses.ts";
import { progress, renewAll } from "./running.ts";
import * as usage from "./usage.ts";

const SWEEP_EVERY = "1 minute";

/** A request asks for its tenant's store several times, and each has some fifty methods to build. */
const MAX_TENANT_STORES = 100;

/** Another process may be migrating a large store. */
const MIGRATION_LOCK_TIMEOUT = Duration.minutes(1);

export const openStore = (
  location: StoreLocation,
  { retention, memorySize }: StoreOptions,
): Effect.Effect<StoreService, ConfigError, Scope.Scope> =>
  connect(location).pipe(
    Effect.flatMap((db) => makeStore(db, { retention, maxSize: maxSizeOf(location, memorySize) })),
    Effect.mapError(unusable(location)),
  );

const maxSizeOf = ({ _tag }: StoreLocation, memorySize: number | undefined) =>
  _tag === "Memory" ? memorySize : undefined;

export const OLDER_FORMAT: ConfigError = new ConfigError({
  message: "store: It has the format of an earlier release, and sluice serve will upgrade it.",
});

/** For a command beside a running service. That may be an older one, which a migration would break. */
export const openWithoutUpgrade = (
  location: StoreLocation,
  memorySize: number,
): Effect.Effect<StoreService, ConfigError, Scope.Scope> =>
  connect(location).pipe(
    Effect.tap((db) => Effect.catchIf(refuseOlder(db), isMissingTable, () => Effect.void)),
    Effect.flatMap((db) => makeStore(db, { maxSize: maxSizeOf(location, memorySize) })),
    Effect.mapError(unusable(location)),
  );

const refuseOlder = (db: Database) =>
  Effect.filterOrFail(isUpToDate(db), identity, () => OLDER_FORMAT);

/** Reads usage from a store as it is. */
export const readStoredUsage = (
  location: StoreLocation,
  query: UsageQuery,
): Effect.Effect<ReadonlyArray<UsageRow>, ConfigError> =>
  connect(location).pipe(
    Effect.tap(refuseOlder),
    Effect.mapError((error) => isMissingTable(error) ? "no Sluice has used it yet" : error),
    Effect.flatMap((db) => withRetries(usage.read(db, query), db)),
    Effect.mapBoth({ onSuccess: ({ rows }) => rows, onFailure: unusable(location) }),
    Effect.scoped,
  );

/** PostgreSQL has a code for this, and SQLite only words. */
const isMissingTable = (error: unknown): boolean =>
  isSqlError(error) && (codeOf(error) === "42P01" || /^no such table/.test(describeCause(error)));

const unusable = (location: StoreLocation) => (cause: unknown) =>
  cause === OLDER_FORMAT ? OLDER_FORMAT : new ConfigError({
    message: `store: ${nameOf(location)} cannot be used: ${describeCause(cause)}.`,
  });

const nameOf = (location: StoreLocation): string =>
  location._tag === "Sqlite" ? location.path : location._tag === "Memory" ? "memory" : "PostgreSQL";

/** Loads only the driver that the location needs. */
export const connect = Effect.fnUntraced(function* (
  location: StoreLocation,
): Effect.fn.Return<Database, SqlError | Cause.UnknownException, Scope.Scope> {
  if (location._tag === "Postgres") {
    const { openPostgres } = yield* Effect.tryPromise(() => import("./postgres.ts"));
    return yield* openPostgres(location.url);
  }
  const { openSqlite } = yield* Effect.tryPromise(() => import("./sqlite.ts"));
  return yield* openSqlite(location._tag === "Sqlite" ? location.path : undefined);
});

/** Migrates an open database and builds the store on it. Only one in memory has a `maxSize`. */
export const makeStore = Effect.fnUntraced(function* (
  db: Database,
  { retention, maxSize }: { readonly retention?: Duration.Duration; readonly maxSize?: number },
): Effect.fn.Return<StoreService, SqlError | NewerFormat, Scope.Scope> {
  const sealKey = yield* withRetries(setUp(db), db);
  const { ping, noteFailure } = yield* makePing(db);
  const runQuery: RunQuery = (query, db) =>
    Effect.catchAll(
      withRetries(query, db),
      (error) =>
        Effect.zipRight(noteFailure(error), new StoreError({ reason: describeCause(error) })),
    );
  if (maxSize === undefined || retention) {
    yield* runQuery(removeExpired(db, retention), db).pipe(
      Effect.catchAll((error) => Effect.logWarning(error.message)),
      Effect.repeat(Schedule.spaced(SWEEP_EVERY)),
      Effect.interruptible,
      Effect.forkScoped,
    );
  }
  const trim = maxSize === undefined ? Effect.void : trimToSize(db, maxSize);
  const chainCacheOf = makeChainCaches();
  const tenantStores = new LRUCache<string, TenantStore>({
    max: MAX_TENANT_STORES,
    memoMethod: (tenant) =>
      makeTenantStore(
        { ...db, tenant: escapeName(tenant), chainCache: chainCacheOf(tenant) },
        { runQuery, trim },
      ),
  });
  return {
    forTenant: (tenant) => tenantStores.memo(tenant),
    sealKey,
    renewAll: (kind, ids) => runQuery(renewAll(db, kind, ids), db),
    progress: (ids) => runQuery(progress(db, ids), db),
    credentials: {
      table: {
        find: (...args) => runQuery(credentials.find(db, ...args), db),
        write: (...args) => runQuery(credentials.write(db, ...args), db),
        lock: (...args) => runQuery(credentials.lock(db, ...args), db),
        unlock: (...args) => runQuery(credentials.unlock(db, ...args), db),
      },
      isShared: maxSize === undefined,
    },
    usage: {
      add: (...args) => runQuery(usage.add(db, ...args), db),
      read: (...args) => runQuery(usage.read(db, ...args), db),
    },
    ping,
  };
});

/** Brings the store up to date, and returns its seal key. */
const setUp = (db: Database) =>
  Effect.zipRight(migrate(db), loadSealKey(db)).pipe(
    Effect.provideService(LockTimeout, MIGRATION_LOCK_TIMEOUT),
  );

/** The first process to start creates the key. Later ones only read, which a standby allows. */
const loadSealKey = Effect.fnUntraced(function* ({ sql }: Database) {
  const find = sql<MetaRow>`SELECT value FROM sluice_meta WHERE name = 'seal_key'`;
  const [existing] = yield* find;
  if (existing) return Redacted.make(existing.value);
  const fresh = randomBytes(32).toString("base64url");
  yield* sql`INSERT INTO sluice_meta VALUES ('seal_key', ${fresh}) ON CONFLICT DO NOTHING`;
  const [row] = yield* find;
  return Redacted.make(row?.value ?? fresh);
});

type RunQuery = <A>(query: Query<A>, db: Database) => Effect.Effect<A, StoreError>;

type Operation<Args extends Array<unknown>, A> = (db: TenantDatabase, ...args: Args) => Query<A>;

/** What all the tenants of a store have in common. */
interface Shared {
  readonly runQuery: RunQuery;
  readonly trim: Query<void>;
}

function makeTenantStore(db: TenantDatabase, { runQuery, trim }: Shared): TenantStore {
  const method = <Args extends Array<unknown>, A>(f: Operation<Args, A>) => (...args: Args) =>
    runQuery(Effect.suspend(() => f(db, ...args)), db);

  /** For a write that adds data, which must first bring a store in memory within its size. */
  const afterTrim =
    <Args extends Array<unknown>, A>(f: Operation<Args, A>): Operation<Args, A> => (...args) =>
      Effect.zipRight(trim, f(...args));

  /** A client's id may be text that the database refuses. Such an id is simply not found. */
  const byId = <Args extends Array<unknown>, A>(f: Operation<[string, ...Args], A>, notFound: A) =>
    method<[string, ...Args], A>((db, id, ...args) =>
      isPlainId(id) ? f(db, id, ...args) : Effect.succeed(notFound)
    );

  const byIds = <Args extends Array<unknown>, A>(
    f: Operation<[ReadonlyArray<string>, ...Args], ReadonlyMap<string, A>>,
  ) =>
    method<[ReadonlyArray<string>, ...Args], ReadonlyMap<string, A>>((db, ids, ...args) =>
      ids.length === 0 ? Effect.succeed(new Map()) : withReadLock(f(db, ids, ...args), db)
    );

  return {
    responses: {
      begin: method(afterTrim(responses.begin)),
      renew: method(responses.renew),
      attachMedia: method(afterTrim(responses.attachMedia)),
      finish: method(responses.finish),
      get: byId(responses.get, undefined),
      measure: byId(responses.measure, undefined),
      list: method(responses.list),
      history: byId(responses.history, undefined),
      inputItems: byId(responses.inputItems, undefined),
      remove: byId(responses.remove, false),
    },
    events: {
      append: method(events.append),
      read: byId(events.read, undefined),
      measure: method(events.measure),
      requestCancel: method(events.requestCancel),
    },
    conversations: {
      create: method(afterTrim(conversations.create)),
      get: byId(conversations.get, undefined),
      update: byId(conversations.update, undefined),
      remove: byId(conversations.remove, false),
      history: byId(conversations.history, undefined),
      items: byId(conversations.items, undefined),
      item: byId(conversations.item, undefined),
      addItems: byId(afterTrim(conversations.addItems), undefined),
      removeItem: byId(conversations.removeItem, undefined),
      runningTurns: byId(conversations.runningTurns, []),
      endsInFailedTurn: byId(conversations.endsInFailedTurn, false),
    },
    approvals: {
      issue: method(afterTrim(approvals.issue)),
      find: method(approvals.find),
      claim: method(approvals.claim),
      renew: method(approvals.renew),
      // Never retried, because a second release could end a claim that was taken after the first.
      release: (id) => runQuery(approvals.release(db, id), { ...db, isTransient: () => false }),
      recordResult: method(approvals.recordResult),
      recordOutcome: method(approvals.recordOutcome),
    },
    files: {
      create: method(afterTrim(files.create)),
      find: byIds(files.find),
      list: method(files.list),
      remove: byId(files.remove, false),
    },
    answers: { put: method(answers.put), find: byIds(answers.find) },
    requests: {
      find: method(requests.find),
      watch: method(requests.watch),
      create: method(afterTrim(requests.create)),
      takeOver: method(requests.takeOver),
      renew: method(requests.renew),
      write: method(afterTrim(requests.write)),
      readEntry: method(requests.readEntry),
      readEvents: method(requests.readEvents),
      discard: method(requests.discard),
      history: method(requests.history),
      removeTurn: method(conversations.removeTurn),
    },
    findItems: byIds(findItems),
    loadItems: method(loadItems),
    findMedia: byIds(findMedia),
    findMediaSizes: byIds(findMediaSizes),
  };
}
