// What a conversation knows of its turns that are running, and of one that has failed.
import { Effect } from "effect";
import type { TenantStore } from "../contract.ts";
import type { QueriesFor } from "./database.ts";
import { encodeItems, hashKey } from "./items.ts";

type Queries = QueriesFor<Required<TenantStore["conversations"]>>;

/** Only a turn that has stored events can have made a call. */
export const runningTurns: Queries["runningTurns"] = ({ sql, tenant }, id) =>
  Effect.map(
    sql<{ id: string; alive_until: number }>`
      SELECT id, alive_until FROM sluice_responses r
      WHERE conversation = ${id} AND tenant = ${tenant} AND alive_until IS NOT NULL AND EXISTS (
        SELECT 1 FROM sluice_events e WHERE e.tenant = r.tenant AND e.response_id = r.id)
      ORDER BY created_at`,
    (rows) => rows.map(({ id, alive_until }) => ({ id, aliveUntil: alive_until })),
  );

/** Identifies an input by its items' content, whatever ids they were given. */
export const inputKey = (itemKeys: ReadonlyArray<string>): string => hashKey(itemKeys.join());

export const endsInFailedTurn: Queries["endsInFailedTurn"] = Effect.fnUntraced(
  function* ({ sql, tenant }, id, history, input) {
    const [row] = yield* sql<{ failed_input: string | null }>`
      SELECT failed_input FROM sluice_conversations
      WHERE tenant = ${tenant} AND id = ${id} AND tail = ${history.key ?? ""}`;
    if (row?.failed_input == null) return false;
    const encoded = yield* encodeItems(input, () => true);
    const keys = input.map(({ partial }, at) => partial?.key ?? encoded[at]?.key ?? "");
    return row.failed_input === inputKey(keys);
  },
);
