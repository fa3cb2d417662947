// OAuth credentials. A row's lock is a lease, so that no connection is held during a refresh.
import { Clock, Effect } from "effect";
import { type CredentialTable, leaseExpiry } from "../contract.ts";
import type { Database, QueriesFor } from "./database.ts";

type Queries = QueriesFor<CredentialTable, Database>;

export const find: Queries["find"] = ({ sql, inList }, ids) =>
  sql<{ id: string; value: string }>`
    SELECT id, value FROM sluice_credentials WHERE id ${inList(ids)} AND value <> ''`.pipe(
    Effect.map((rows) => new Map(rows.map(({ id, value }) => [id, value]))),
  );

export const write: Queries["write"] = ({ sql }, id, value, expected) =>
  Effect.asVoid(sql`
    INSERT INTO sluice_credentials (id, value, holder, alive_until) VALUES (${id}, ${value}, '', 0)
    ON CONFLICT (id) DO UPDATE SET value = excluded.value, holder = '', alive_until = 0
    ${
    expected === undefined ? sql.literal("") : sql`WHERE sluice_credentials.value = ${expected}`
  }`);

export const lock: Queries["lock"] = Effect.fnUntraced(function* ({ sql }, id, expected, holder) {
  const locked = yield* sql`
    INSERT INTO sluice_credentials AS held (id, value, holder, alive_until)
    VALUES (${id}, ${expected}, ${holder}, ${yield* leaseExpiry})
    ON CONFLICT (id) DO UPDATE SET holder = excluded.holder, alive_until = excluded.alive_until
    WHERE held.value = excluded.value
      AND (held.holder = excluded.holder OR held.alive_until <= ${yield* Clock.currentTimeMillis})
    RETURNING id`;
  return locked.length > 0;
});

export const unlock: Queries["unlock"] = ({ sql }, id, holder) =>
  Effect.asVoid(sql`
    UPDATE sluice_credentials SET holder = '', alive_until = 0
    WHERE id = ${id} AND holder = ${holder}`);
