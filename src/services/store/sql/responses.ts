// A response's row is written when it starts and again when it ends. It points at one chain of
// items: the history that it inherited, then its own input, and then its output.
import { Clock, Effect, Schema } from "effect";
import type { ServedApi } from "../../../domain/caller.ts";
import type { ListCursor } from "../../../domain/conversation/history.ts";
import { RoundReport } from "../../../domain/conversation/round_report.ts";
import { titleOf } from "../../../domain/conversation/title.ts";
import { parseJsonOrThrow, stringifyJson } from "../../../domain/json.ts";
import type { OutputItem } from "../../../domain/responses/items.ts";
import type { ResponseObject } from "../../../domain/responses/response.ts";
import { digestInSlices } from "../../../domain/slices.ts";
import { leaseExpiry, type TenantStore } from "../contract.ts";
import * as answers from "./answers.ts";
import * as approvals from "./approvals.ts";
import * as chains from "./chains.ts";
import type { ChainKey } from "./chains.ts";
import { runWithFewerPauses } from "./chunks.ts";
import { appendTurn } from "./conversations.ts";
import {
  findRow,
  insertOrIgnore,
  type QueriesFor,
  type TenantDatabase,
  withExclusiveLock,
  withReadLock,
  withSharedLock,
} from "./database.ts";
import { removeEvents } from "./events.ts";
import { putMedia, releaseMedia } from "./media.ts";
import { readPage } from "./paging.ts";
import * as requests from "./requests.ts";

type Queries = QueriesFor<Required<TenantStore["responses"]>>;

interface ResponseRow {
  readonly id: string;
  readonly created_at: number;
  /** When its lease expires, or null once it has finished. */
  readonly alive_until: number | null;
  readonly tail: ChainKey;
  /** How many items of the chain come before its output. */
  readonly inputs: number;
  /** Stored as JSON, because PostgreSQL refuses some characters in text. */
  readonly title: string;
  readonly rounds: string;
  /** The response object as JSON, without its output. */
  readonly body: string;
  /** The fields of `body` that a list shows, so that a search need not parse it. Not in format 1. */
  readonly list_fields: string | null;
  readonly api: ServedApi | null;
  /** The conversation that it is a turn of, until it has finished. */
  readonly conversation: string | null;
  /** How many items it inherited from its conversation, if it has or had one. */
  readonly inherited: number | null;
}

const RoundsJson = Schema.parseJson(Schema.Array(RoundReport));

const findResponse = (db: TenantDatabase, id: string) =>
  findRow<ResponseRow>(db, "sluice_responses", id);

const bodyOf = (response: ResponseObject) => stringifyJson({ ...response, output: [] });

const listFieldsOf = ({ created_at, model, status, background }: ResponseObject) =>
  JSON.stringify({ created_at, model, status, background });

const isAbandoned = ({ alive_until }: Pick<ResponseRow, "alive_until">, now: number): boolean =>
  alive_until !== null && alive_until < now;

export const begin: Queries["begin"] = Effect.fnUntraced(function* (db, start) {
  const { response, inherited, input, appendTo, api = null } = start;
  // The inherited history may have been deleted since it was read. If so, store it again.
  const before = (yield* chains.find(db, inherited.key ?? null)) ??
    (yield* chains.append(db, chains.EMPTY, inherited.items, "input"));
  const { tail, length } = yield* chains.append(db, before, input, "input");
  yield* insertOrIgnore(db, "sluice_responses", [{
    id: response.id,
    created_at: yield* Clock.currentTimeMillis,
    alive_until: yield* leaseExpiry,
    cancelling: 0,
    tail,
    inputs: length,
    title: JSON.stringify(titleOf([...inherited.items, ...input])),
    rounds: "[]",
    body: bodyOf(response),
    list_fields: listFieldsOf(response),
    api,
    conversation: appendTo?.conversation ?? null,
    inherited: appendTo?.inherited ?? null,
  }]);
}, withSharedLock);

export const renew: Queries["renew"] = Effect.fnUntraced(function* ({ sql, tenant }, id) {
  const [row] = yield* sql<{ cancelling: number }>`
      UPDATE sluice_responses SET alive_until = ${yield* leaseExpiry}
      WHERE tenant = ${tenant} AND id = ${id} AND alive_until IS NOT NULL RETURNING cancelling`;
  if (row === undefined) return "Gone";
  return row.cancelling ? "Cancelling" : "Running";
});

export const attachMedia: Queries["attachMedia"] = Effect.fnUntraced(
  function* (db, id, mediaId, media) {
    if ((yield* findResponse(db, id)) === undefined) return;
    const hash = yield* runWithFewerPauses(() => digestInSlices(media.bytes));
    yield* putMedia(db, id, mediaId, { ...media, hash });
  },
  withSharedLock,
);

export const finish: Queries["finish"] = Effect.fnUntraced(function* (db, end) {
  const { response, output, rounds, appendTo } = end;
  const { sql, tenant } = db;
  const { id } = response;
  const body = bodyOf(response);
  const [row] = yield* sql<Pick<ResponseRow, "tail" | "inputs" | "inherited">>`
    UPDATE sluice_responses
    SET alive_until = NULL, conversation = NULL, body = ${body},
      list_fields = ${listFieldsOf(response)}, rounds = ${Schema.encodeSync(RoundsJson)(rounds)}
    WHERE tenant = ${tenant} AND id = ${id} AND alive_until IS NOT NULL
    RETURNING tail, inputs, inherited`;
  if (row === undefined) {
    // It is not an error if the response was deleted, or if this is a retry of a write that was
    // committed just before its connection was lost.
    const finished = yield* findResponse(db, id);
    return finished === undefined || finished.body === body;
  }
  const inputs = { tail: row.tail, length: row.inputs };
  const { tail } = yield* chains.append(db, inputs, output, "output");
  yield* sql`UPDATE sluice_responses SET tail = ${tail} WHERE tenant = ${tenant} AND id = ${id}`;
  if (appendTo) yield* appendTurn(db, appendTo, { tail, inputs: row.inputs });
  // Nobody can follow a turn that is not in the background. Its events were kept in case it died.
  if (row.inherited !== null && !response.background) yield* removeEvents(db, id);
  return true;
}, withSharedLock);

export const get: Queries["get"] = Effect.fnUntraced(function* (db, id, without) {
  const row = yield* findResponse(db, id);
  if (row === undefined) return undefined;
  const items = without ? [] : (yield* chains.read(db, row.tail, "client", row.inputs)).items;
  const body = parseJsonOrThrow(row.body) as ResponseObject;
  return {
    response: { ...body, output: items.map(({ item }) => item as OutputItem) },
    title: JSON.parse(row.title) as string,
    rounds: Schema.decodeSync(RoundsJson)(row.rounds),
    exchanges: items.flatMap(({ memo }) => memo?.exchanges ?? []),
    ...(row.api !== null && { api: row.api }),
    abandoned: isAbandoned(row, yield* Clock.currentTimeMillis),
    ...(row.conversation !== null &&
      { appendTo: { conversation: row.conversation, inherited: row.inherited ?? 0 } }),
  };
}, withReadLock);

export const measure: Queries["measure"] = Effect.fnUntraced(function* (db, id) {
  const [row] = yield* db.sql<
    Pick<ResponseRow, "alive_until" | "tail" | "inputs"> & { size: number }
  >`
    SELECT alive_until, tail, inputs, octet_length(body) + octet_length(rounds) AS size
    FROM sluice_responses WHERE tenant = ${db.tenant} AND id = ${id}`;
  return row && {
    fields: row.size,
    output: row.alive_until === null ? yield* chains.measure(db, row.tail, row.inputs) : undefined,
  };
}, withReadLock);

const FIRST_PAGE: ListCursor = { storedAt: Number.MAX_SAFE_INTEGER, id: "" };

export const list: Queries["list"] = Effect.fnUntraced(function* (db, limit, after = FIRST_PAGE) {
  yield* db.disableSort;
  // `created_at >= 0` lets the query use the partial index `sluice_responses_listed`.
  const rows = yield* db.sql<
    Pick<ResponseRow, "id" | "created_at" | "alive_until" | "title" | "body" | "api">
  >`
    SELECT id, created_at, alive_until, title, api, COALESCE(list_fields, body) AS body
    FROM sluice_responses
    WHERE tenant = ${db.tenant} AND created_at >= 0
      AND (created_at, id) < (${after.storedAt}, ${after.id})
    ORDER BY created_at DESC, id DESC LIMIT ${limit}`;
  const now = yield* Clock.currentTimeMillis;
  return rows.map((row) => {
    const { created_at, model, status, background } = JSON.parse(row.body) as ResponseObject;
    return {
      id: row.id,
      storedAt: row.created_at,
      title: JSON.parse(row.title) as string,
      created_at,
      model,
      status: isAbandoned(row, now) ? "failed" : status,
      background,
      ...(row.api !== null && { api: row.api }),
    };
  });
}, withReadLock);

export const history: Queries["history"] = Effect.fnUntraced(function* (db, id, only) {
  const [row] = yield* db.sql<Pick<ResponseRow, "alive_until" | "tail">>`
    SELECT alive_until, tail FROM sluice_responses WHERE tenant = ${db.tenant} AND id = ${id}`;
  if (row === undefined) return undefined;
  return row.alive_until === null ? yield* chains.readHistory(db, row.tail, only) : "Running";
}, withReadLock);

export const inputItems: Queries["inputItems"] = Effect.fnUntraced(function* (db, id, query) {
  const row = yield* findResponse(db, id);
  return row && (yield* readPage(db, row.tail, query, row.inputs));
}, withReadLock);

export const remove: Queries["remove"] = Effect.fnUntraced(function* (db, id) {
  const { sql, tenant } = db;
  const [row] = yield* sql<Pick<ResponseRow, "tail">>`
      DELETE FROM sluice_responses WHERE tenant = ${tenant} AND id = ${id} RETURNING tail`;
  if (row === undefined) return false;
  yield* removeEvents(db, id);
  yield* answers.removeForResponse(db, id);
  yield* approvals.removeForResponse(db, id);
  yield* requests.removeForResponse(db, id);
  yield* releaseMedia(db, [id]);
  yield* chains.release(db, row.tail);
  return true;
}, withExclusiveLock);
