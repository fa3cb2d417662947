// Writes a response to the store, each part before the client is sent it.
import { Effect, Schedule } from "effect";
import type { ApprovalRequest } from "../../domain/conversation/history.ts";
import { withMediaMarkers } from "../../domain/conversation/images.ts";
import type { Exchange, RoundRecord } from "../../domain/conversation/sealed.ts";
import { CANCELLED, StoreError } from "../../domain/errors.ts";
import { roundOfId } from "../../domain/ids.ts";
import type { OutputItem } from "../../domain/responses/items.ts";
import { conversationOf } from "../../domain/responses/request.ts";
import type { ResponseObject } from "../../domain/responses/response.ts";
import { serverDigest } from "../../domain/tools/mcp_server.ts";
import { mediaIdsOf } from "../../domain/tools/views.ts";
import { readSpooled } from "../../services/media/read.ts";
import { MediaSpool } from "../../services/media/spool/media_spool.ts";
import { RENEW_EVERY, type TenantStore } from "../../services/store/contract.ts";
import { Store } from "../../services/store/store.ts";
import type { LoopEvent } from "../events.ts";
import type { Job } from "../job.ts";
import type { Events, Recorder, Write } from "../stages/emit/mod.ts";
import { RoundReporter } from "./round_reporter.ts";

/** A background response learns of a cancel sent to another process when it renews its lease. */
const CHECK_CANCEL_EVERY = "1 second";

const LEASE_EXPIRED = new StoreError({
  reason: "it was out of reach for so long that the response was taken for dead",
});

/** @internal Records a response in the store. With `store: false`, only its approvals are kept. */
export const makeRecorder = Effect.fnUntraced(function* (
  job: Job,
  starting: ResponseObject,
): Effect.fn.Return<Recorder, never, Store | MediaSpool> {
  const store = (yield* Store).forTenant(job.tenant);
  const spool = yield* MediaSpool;
  const clock = yield* Effect.clock;
  const reporter = new RoundReporter(() => clock.unsafeCurrentTimeMillis());
  const records: Array<RoundRecord> = [];
  /** The ids of the media that each item needs. */
  const mediaByItem = new Map<string, ReadonlyArray<string>>();
  /** The approved calls by item id, noted before `afterExecute` can rewrite their results. */
  const approved = new Map<string, Omit<Exchange, "result">>();

  // What is yet to be written. After a failure it stays here.
  let mustBegin = job.stored;
  const media: Array<string> = [];
  const approvals: Array<ApprovalRequest> = [];
  const outcomes: Array<Exchange> = [];

  const onEvent = (event: LoopEvent, id: string) => {
    reporter.read(event, id);
    if (event._tag === "Settled" || event._tag === "Shrunk") {
      const ids = event._tag === "Settled" ? mediaIdsOf(event.result) : event.media;
      mediaByItem.set(id, ids);
      media.push(...ids);
    }
    if (event._tag === "CallReady" && event.approvalId) {
      approved.set(id, { id, approvalId: event.approvalId, call: event.call });
    } else if (event._tag === "Settled") {
      const call = approved.get(id);
      if (call) outcomes.push({ ...call, result: withMediaMarkers(event.modelView) });
    } else if (event._tag === "ApprovalNeeded") {
      const { tool: { label, name, server }, call } = event;
      const place = server ? serverDigest(server.binding) : "";
      approvals.push({ id, label, name, place, issuer: job.route.upstream, call });
    }
  };

  /** Clients follow a background response from the store, so its events are kept too. */
  const keepsEvents = (pending: Events) => starting.background && pending.length > 0;
  const hasUnwritten = (pending: Events) =>
    mustBegin || keepsEvents(pending) || media.length + approvals.length + outcomes.length > 0;

  const writeParts = Effect.gen(function* () {
    if (approvals.length > 0) {
      yield* store.approvals.issue(approvals, job.stored ? job.id : undefined);
    }
    approvals.length = 0;

    for (const id of job.stored ? media : []) {
      const spooled = yield* Effect.provideService(readSpooled(job.tenant, id), MediaSpool, spool);
      if (spooled === undefined) continue;
      yield* store.responses.attachMedia(job.id, id, spooled);
      // A second copy would keep its link working after the response had been deleted.
      yield* spool.drop(job.tenant, id);
    }
    media.length = 0;

    // Only a client that drops output items needs these, so a failed write is ignored.
    for (const outcome of outcomes.splice(0)) {
      yield* Effect.ignore(store.approvals.recordOutcome(outcome));
    }
  });

  const flush = Effect.fnUntraced(function* (pending: Events, parts: Write) {
    if (mustBegin) {
      yield* store.responses.begin({ response: starting, ...job.history });
      mustBegin = false;
      yield* Effect.forkIn(Effect.interruptible(renewLease(job, store)), job.scope);
    }
    yield* parts;
    if (keepsEvents(pending)) yield* store.events.append(job.id, pending);
  }, Effect.uninterruptible);

  const commit = Effect.fnUntraced(function* (response: ResponseObject, pending: Events) {
    if (hasUnwritten(pending)) {
      // A part that the store rejects must not stop the failure from being recorded.
      yield* flush(pending, response.status === "failed" ? Effect.ignore(writeParts) : writeParts);
    }
    if (!job.stored) return;

    const conversation = conversationOf(job.request);
    const joinsConversation = response.status === "completed" || response.status === "incomplete";
    const byItem = recordsByItem(records, response.output);
    const kept = yield* store.responses.finish({
      response,
      output: response.output.map((item) => ({
        item,
        memo: byItem.get(item.id),
        media: mediaByItem.get(item.id),
      })),
      rounds: reporter.reports,
      appendTo: conversation !== undefined && joinsConversation
        ? { conversation, inherited: job.history.inherited.items.length }
        : undefined,
    });
    if (!kept) return yield* LEASE_EXPIRED;
  });

  return {
    onEvent,
    onRoundEnd: (record) => {
      reporter.endRound();
      records.push(record);
    },
    flush: (pending) => hasUnwritten(pending) ? flush(pending, writeParts) : undefined,
    commit,
    hasStarted: () => job.stored && !mustBegin,
  };
});

const renewLease = ({ id, request: { background }, halt }: Job, store: TenantStore) =>
  store.responses.renew(id).pipe(
    Effect.tap((state) => background && state !== "Running" ? halt.stop(CANCELLED) : Effect.void),
    Effect.ignore,
    Effect.schedule(Schedule.spaced(background ? CHECK_CANCEL_EVERY : RENEW_EVERY)),
  );

/** Divides the records among their items. A refused call has no item, and joins a neighbour. */
const recordsByItem = (
  records: ReadonlyArray<RoundRecord>,
  output: ReadonlyArray<OutputItem>,
): ReadonlyMap<string | undefined, RoundRecord> => {
  const ids = new Set(output.map(({ id }) => id));
  const byItem = new Map<string | undefined, RoundRecord & { exchanges: Array<Exchange> }>();
  for (const record of records) {
    const round = roundOfId(record.exchanges[0]?.id ?? "")?.round ?? Infinity;
    let itemId = record.exchanges.find(({ id }) => ids.has(id))?.id ??
      output.find(({ id, type }) =>
        type !== "mcp_list_tools" && (roundOfId(id)?.round ?? 0) >= round
      )?.id;
    for (const exchange of record.exchanges) {
      if (ids.has(exchange.id)) itemId = exchange.id;
      const exchanges: Array<Exchange> = byItem.get(itemId)?.exchanges ?? [];
      exchanges.push(exchange);
      byItem.set(itemId, { ...record, exchanges });
    }
  }
  return byItem;
};
