import { Clock, Duration, Effect, Schema } from "effect";
import { type ApprovalClaim, ApprovalRequest } from "../../../domain/conversation/history.ts";
import type { Exchange } from "../../../domain/conversation/sealed.ts";
import { isPlainId } from "../../../domain/ids.ts";
import type { ToolResult } from "../../../domain/tools/result.ts";
import { leaseEnd } from "../lease.ts";
import {
  adding,
  freeing,
  insertMissing,
  type Partition,
  type Queries,
  type Query,
} from "./database.ts";
import { releaseMedia } from "./media.ts";
import { pack, putFiles, unpacker } from "./packing.ts";

/** How long an approval lasts when there is no stored response for it to last as long as. */
export const UNSTORED_FOR = Duration.toMillis("24 hours");

const RequestJson = Schema.parseJson(ApprovalRequest);

export const issueApprovals = Effect.fnUntraced(function* (
  db: Partition,
  requests: ReadonlyArray<ApprovalRequest>,
  storedResponse: string | undefined,
): Queries<void> {
  const now = yield* Clock.currentTimeMillis;
  if (storedResponse !== undefined) {
    const owners = yield* db.sql`
      SELECT 1 FROM sluice_responses WHERE tenant = ${db.tenant} AND id = ${storedResponse}`;
    // It was deleted as it ran, and nothing would ever remove these.
    if (owners.length === 0) return;
  }
  yield* insertMissing(
    db,
    "sluice_approvals",
    requests.map((request) => ({
      id: request.id,
      response_id: storedResponse ?? null,
      expires_at: storedResponse === undefined ? now + UNSTORED_FOR : null,
      request: Schema.encodeSync(RequestJson)(request),
    })),
  );
}, (work, db) => adding(db, work));

export const findApprovals = (
  { sql, tenant, among }: Partition,
  ids: ReadonlyArray<string>,
): Query<ReadonlyMap<string, ApprovalRequest>> =>
  Effect.flatMap(Clock.currentTimeMillis, (now) =>
    sql<{ id: string; request: string }>`
      SELECT id, request FROM sluice_approvals
      WHERE tenant = ${tenant} AND id ${among(ids.filter(isPlainId))}
        AND (expires_at IS NULL OR expires_at > ${now})`).pipe(
      Effect.map((rows) =>
        new Map(rows.map(({ id, request }) => [id, Schema.decodeSync(RequestJson)(request)]))
      ),
    );

/** Of all who ever ask, in any process, one is told `Yours`. */
export const claimApproval = Effect.fnUntraced(
  function* (db: Partition, id: string): Queries<ApprovalClaim> {
    const { sql, tenant } = db;
    const claimed = yield* sql`
      UPDATE sluice_approvals SET alive_until = ${yield* leaseEnd}
      WHERE tenant = ${tenant} AND id = ${id} AND alive_until IS NULL RETURNING id`;
    if (claimed.length > 0) return { _tag: "Yours" };
    const [row] = yield* sql<{ alive_until: number; result: string | null }>`
      SELECT alive_until, result FROM sluice_approvals WHERE tenant = ${tenant} AND id = ${id}`;
    if (row?.result == null) {
      const isAlive = (row?.alive_until ?? 0) >= (yield* Clock.currentTimeMillis);
      return { _tag: isAlive ? "Running" : "Abandoned" };
    }
    const packed = { json: row.result };
    const read = yield* adding(db, unpacker(db, [packed]));
    return { _tag: "Done", result: read(packed) as ToolResult };
  },
);

export const renewApproval = ({ sql, tenant }: Partition, id: string): Query<void> =>
  Effect.flatMap(leaseEnd, (until) =>
    sql`
      UPDATE sluice_approvals SET alive_until = ${until} WHERE tenant = ${tenant} AND id = ${id}`)
    .pipe(Effect.asVoid);

export const recordResult = Effect.fnUntraced(
  function* (db: Partition, id: string, result: ToolResult): Queries<void> {
    const packed = pack(result);
    const recorded = yield* db.sql`
      UPDATE sluice_approvals SET result = ${packed.json}
      WHERE tenant = ${db.tenant} AND id = ${id} AND result IS NULL RETURNING id`;
    if (recorded.length > 0) yield* putFiles(db, id, packed);
  },
  (work, db) => adding(db, work),
);

export const recordOutcome = Effect.fnUntraced(function* (
  db: Partition,
  { approvalId = "", id, result }: Exchange,
): Queries<void> {
  const request = (yield* findApprovals(db, [approvalId])).get(approvalId);
  if (request === undefined) return;
  yield* db.sql`
    UPDATE sluice_approvals
    SET request = ${Schema.encodeSync(RequestJson)({ ...request, outcome: { id, result } })}
    WHERE tenant = ${db.tenant} AND id = ${approvalId}`;
});

const removeWhere = (db: Partition, column: "id" | "response_id", value: string) =>
  Effect.flatMap(
    db.sql<{ id: string }>`
      DELETE FROM sluice_approvals
      WHERE tenant = ${db.tenant} AND ${db.sql(column)} = ${value} RETURNING id`,
    (rows) => releaseMedia(db, rows.map(({ id }) => id)),
  );

/** Within a transaction that frees. */
export const removeApprovalsOf = (db: Partition, responseId: string): Query<void> =>
  removeWhere(db, "response_id", responseId);

export const removeApproval = (db: Partition, id: string): Query<void> =>
  freeing(db, removeWhere(db, "id", id));
