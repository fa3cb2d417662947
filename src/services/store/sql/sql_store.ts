import { randomBytes } from "node:crypto";
import type { SqlError } from "@effect/sql/SqlError";
import { type Context, type Duration, Effect, Redacted, Schedule, type Scope } from "effect";
import type { StoreLocation } from "../../../domain/config/fields.ts";
import { ConfigError } from "../../../domain/errors.ts";
import { isPlainId } from "../../../domain/ids.ts";
import { describeCause, escapeName } from "../../../domain/text.ts";
import type { TenantStore } from "../contract.ts";
import type { Store, StoreOptions } from "../store.ts";
import * as approvals from "./approvals.ts";
import { connect } from "./connect.ts";
import * as items from "./conversation_items.ts";
import * as conversations from "./conversations.ts";
import { adding, type Database, type Partition, type Query } from "./database.ts";
import * as events from "./events.ts";
import { removeExpired, trimTo } from "./expiry.ts";
import { findItems } from "./items.ts";
import { findMedia } from "./media.ts";
import { migrate, type NewerFormat } from "./migrations.ts";
import { listResponses } from "./response_list.ts";
import { getResponse, responseHistory, responseInputs } from "./response_reads.ts";
import * as responses from "./responses.ts";
import { persist, run, toStoreError } from "./run_query.ts";

const SWEEP_EVERY = "1 minute";

export const openStore = (
  location: StoreLocation,
  { retention, memorySize }: StoreOptions,
): Effect.Effect<Context.Tag.Service<Store>, ConfigError, Scope.Scope> =>
  connect(location).pipe(
    Effect.flatMap((db) =>
      storeOn(db, { retention, maxSize: location._tag === "Memory" ? memorySize : undefined })
    ),
    Effect.mapError((error) =>
      new ConfigError({
        message: `store: ${nameOf(location)} cannot be used: ${describeCause(error)}.`,
      })
    ),
  );

/** The store in an open database. Only one in memory has a `maxSize`. */
export const storeOn = (
  db: Database,
  { retention, maxSize }: { readonly retention?: Duration.Duration; readonly maxSize?: number },
): Effect.Effect<Context.Tag.Service<Store>, SqlError | NewerFormat, Scope.Scope> =>
  Effect.gen(function* () {
    const sealKey = yield* persist(db, Effect.zipRight(migrate(db), sealKeyOf(db)));
    if (maxSize === undefined || retention) {
      yield* run(db, removeExpired(db, retention)).pipe(
        Effect.catchAll((error) => Effect.logWarning(error.message)),
        Effect.repeat(Schedule.spaced(SWEEP_EVERY)),
        Effect.interruptible,
        Effect.forkScoped,
      );
    }
    const makeRoom = maxSize === undefined ? Effect.void : trimTo(db, maxSize);
    return {
      forTenant: (tenant: string) => tenantStore({ ...db, tenant: escapeName(tenant) }, makeRoom),
      sealKey,
      ping: Effect.mapError(Effect.asVoid(db.sql`SELECT 1`), toStoreError),
    };
  });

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
  const removing = (f: Operation<[string], boolean>) =>
    op((db, id: string) => isPlainId(id) ? f(db, id) : Effect.succeed(false));
  const lookUp = <A>(f: Operation<[ReadonlyArray<string>], ReadonlyMap<string, A>>) =>
    op((db, ids: ReadonlyArray<string>) =>
      ids.length === 0 ? Effect.succeed(new Map<string, A>()) : adding(db, f(db, ids))
    );
  return {
    responses: {
      begin: growing(responses.beginResponse),
      renew: op(responses.renewResponse),
      attachMedia: growing(responses.attachMedia),
      finish: op(responses.finishResponse),
      get: byId(getResponse),
      list: op(listResponses),
      history: byId(responseHistory),
      inputItems: byId(responseInputs),
      remove: removing(responses.removeResponse),
    },
    events: {
      append: op(events.appendEvents),
      read: byId(events.readEvents),
      requestCancel: op(events.requestCancel),
    },
    conversations: {
      create: growing(conversations.createConversation),
      get: byId(conversations.getConversation),
      update: byId(conversations.updateConversation),
      remove: removing(conversations.removeConversation),
      history: byId(items.conversationHistory),
      items: byId(items.conversationPage),
      item: byId(items.conversationItem),
      addItems: byId((db, id, added) =>
        Effect.zipRight(makeRoom, items.addToConversation(db, id, added))
      ),
      removeItem: byId(items.removeFromConversation),
    },
    approvals: {
      issue: growing(approvals.issueApprovals),
      find: op(approvals.findApprovals),
      claim: op(approvals.claimApproval),
      renew: op(approvals.renewApproval),
      recordResult: op(approvals.recordResult),
      recordOutcome: op(approvals.recordOutcome),
    },
    findItems: lookUp(findItems),
    findMedia: lookUp(findMedia),
  };
};
