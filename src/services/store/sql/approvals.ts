// An approval's row records who runs the call and what it returned, so that it runs only once.
import { Clock, Duration, Effect, Schema } from "effect";
import { ApprovalRequest } from "../../../domain/conversation/history.ts";
import { fromJson } from "../../../domain/decode.ts";
import { isPlainId } from "../../../domain/ids.ts";
import { extractFilesInSlices } from "../../../domain/media/inline_files.ts";
import type { ToolResult } from "../../../domain/tools/result.ts";
import { leaseExpiry, type TenantStore } from "../contract.ts";
import { runWithFewerPauses } from "./chunks.ts";
import {
  insertOrIgnore,
  type QueriesFor,
  type Query,
  type TenantDatabase,
  withExclusiveLock,
  withReadLock,
  withSharedLock,
} from "./database.ts";
import { putFiles, releaseMedia, restoreFiles } from "./media.ts";

type Queries = QueriesFor<Required<TenantStore["approvals"]>>;

/** How many milliseconds an approval is kept if its response is not stored. */
export const APPROVAL_TTL = Duration.toMillis("24 hours");

const RequestJson = fromJson(ApprovalRequest);
const encodeRequest = Schema.encodeSync(RequestJson);
const decodeRequest = Schema.decodeSync(RequestJson);

export const issue: Queries["issue"] = Effect.fnUntraced(function* (db, requests, storedResponse) {
  const now = yield* Clock.currentTimeMillis;
  if (storedResponse !== undefined) {
    const owners = yield* db.sql`
      SELECT 1 FROM sluice_responses WHERE tenant = ${db.tenant} AND id = ${storedResponse}`;
    // The response was deleted while it ran, so nothing would ever delete its approvals.
    if (owners.length === 0) return;
  }
  const rows = requests.map((request) => ({
    id: request.id,
    response_id: storedResponse ?? null,
    expires_at: storedResponse === undefined ? now + APPROVAL_TTL : null,
    request: encodeRequest(request),
  }));
  yield* insertOrIgnore(db, "sluice_approvals", rows);
}, withSharedLock);

export const find: Queries["find"] = Effect.fnUntraced(function* ({ sql, tenant, inList }, ids) {
  const rows = yield* sql<{ id: string; request: string }>`
      SELECT id, request FROM sluice_approvals
      WHERE tenant = ${tenant} AND id ${inList(ids.filter(isPlainId))}
        AND (expires_at IS NULL OR expires_at > ${yield* Clock.currentTimeMillis})`;
  return new Map(rows.map(({ id, request }) => [id, decodeRequest(request)]));
});

export const claim: Queries["claim"] = Effect.fnUntraced(function* (db, id) {
  const { sql, tenant } = db;
  // Only `release` sets `alive_until` back to null, so this matches for one caller in any process.
  const claimed = yield* sql`
      UPDATE sluice_approvals SET alive_until = ${yield* leaseExpiry}
      WHERE tenant = ${tenant} AND id = ${id} AND alive_until IS NULL RETURNING id`;
  if (claimed.length > 0) return { _tag: "Yours" };
  const [row] = yield* sql<{ alive_until: number | null; result: string | null }>`
      SELECT alive_until, result FROM sluice_approvals WHERE tenant = ${tenant} AND id = ${id}`;
  // It was released between the two queries.
  if (row?.alive_until === null) return yield* claim(db, id);
  if (row?.result == null) {
    const isAlive = (row?.alive_until ?? 0) >= (yield* Clock.currentTimeMillis);
    return { _tag: isAlive ? "Running" : "Abandoned" };
  }
  const [result] = yield* withReadLock(restoreFiles(db, [{ json: row.result }]), db);
  return { _tag: "Done", result: result as ToolResult };
});

export const renew: Queries["renew"] = Effect.fnUntraced(function* ({ sql, tenant }, id) {
  const until = yield* leaseExpiry;
  yield* sql`
      UPDATE sluice_approvals SET alive_until = ${until}
      WHERE tenant = ${tenant} AND id = ${id} AND alive_until IS NOT NULL`;
});

export const release: Queries["release"] = ({ sql, tenant }, id) =>
  Effect.asVoid(sql`
    UPDATE sluice_approvals SET alive_until = NULL
    WHERE tenant = ${tenant} AND id = ${id} AND result IS NULL`);

export const recordResult: Queries["recordResult"] = Effect.fnUntraced(function* (db, id, result) {
  const extracted = yield* runWithFewerPauses(() => extractFilesInSlices(result));
  const recorded = yield* db.sql`
      UPDATE sluice_approvals SET result = ${extracted.json}
      WHERE tenant = ${db.tenant} AND id = ${id} AND result IS NULL RETURNING id`;
  if (recorded.length > 0) yield* putFiles(db, id, extracted);
}, withSharedLock);

export const recordOutcome: Queries["recordOutcome"] = Effect.fnUntraced(function* (db, exchange) {
  const { approvalId = "", id, result, unsent, links } = exchange;
  const request = (yield* find(db, [approvalId])).get(approvalId);
  if (request === undefined) return;
  yield* db.sql`
    UPDATE sluice_approvals
    SET request = ${encodeRequest({ ...request, outcome: { id, result, unsent, links } })}
    WHERE tenant = ${db.tenant} AND id = ${approvalId}`;
});

export const remove = (db: TenantDatabase, id: string): Query<void> =>
  withExclusiveLock(removeWhere(db, "id", id), db);

/** The caller must hold the exclusive lock. */
export const removeForResponse = (db: TenantDatabase, responseId: string): Query<void> =>
  removeWhere(db, "response_id", responseId);

const removeWhere = (db: TenantDatabase, column: "id" | "response_id", value: string) =>
  Effect.flatMap(
    db.sql<{ id: string }>`
      DELETE FROM sluice_approvals
      WHERE tenant = ${db.tenant} AND ${db.sql(column)} = ${value} RETURNING id`,
    (rows) => releaseMedia(db, rows.map(({ id }) => id)),
  );
