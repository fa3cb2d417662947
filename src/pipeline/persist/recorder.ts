// Writes a response to the store, each part before the client is sent it.
import { Effect, Scope } from "effect";
import type { ApprovalRequest } from "../../domain/conversation/history.ts";
import { withMediaMarkers } from "../../domain/conversation/images.ts";
import type { Exchange, RoundRecord } from "../../domain/conversation/sealed.ts";
import { CANCELLED, type GatewayError, StoreError } from "../../domain/errors.ts";
import { roundOfId } from "../../domain/ids.ts";
import type { ResponseEvent } from "../../domain/responses/events.ts";
import type { OutputItem } from "../../domain/responses/items.ts";
import { conversationOf } from "../../domain/responses/request.ts";
import type { ResponseObject } from "../../domain/responses/response.ts";
import { placeOf } from "../../domain/tools/mcp_server.ts";
import { isUnsent } from "../../domain/tools/result.ts";
import { linksToRecord, mediaIdsOf } from "../../domain/tools/spooled_result.ts";
import { readSpooled } from "../../services/media/read.ts";
import { MediaSpool } from "../../services/media/spool/media_spool.ts";
import type { TenantStore, TurnInConversation } from "../../services/store/contract.ts";
import { RecentResponses, type TenantResponses } from "../../services/store/recent_responses.ts";
import { Store } from "../../services/store/store.ts";
import type { LoopEvent } from "../events.ts";
import type { Job } from "../job.ts";
import type { Recorder } from "../stages/emit/mod.ts";
import { storeEarlyFailure } from "./early_failure.ts";
import { describesItem, hasRun, partToKeep } from "./failed_turn.ts";
import { type HoldLease, type Lease, leasesInUse } from "./leases.ts";
import { RoundReporter } from "./round_reporter.ts";

const LEASE_EXPIRED = new StoreError({
  reason: "it was out of reach for so long that the response was taken for dead",
});

type Events = ReadonlyArray<ResponseEvent>;
type Write = Effect.Effect<void, StoreError>;

/** A response on its way into the store. */
interface Recording {
  readonly job: Job;
  readonly starting: ResponseObject;
  readonly store: TenantStore;
  /** Where the console looks for what the store does not have, if that is turned on. */
  readonly recent: TenantResponses | undefined;
  readonly spool: MediaSpool["Type"];
  readonly holdLease: HoldLease;
  readonly reporter: RoundReporter;
  readonly records: Array<RoundRecord>;
  /** The ids of the media that each item needs. */
  readonly mediaByItem: Map<string, ReadonlyArray<string>>;
  /** The approved calls by item id, noted before `afterExecute` can rewrite their results. */
  readonly approved: Map<string, Omit<Exchange, "result">>;
  /** Set if the response is to be added to a conversation. */
  readonly turn: TurnInConversation | undefined;
  /** What is yet to be written. After a failure it stays here. */
  readonly unwritten: {
    start: boolean;
    readonly media: Array<string>;
    readonly approvals: Array<ApprovalRequest>;
    /** The approved calls that have returned. */
    readonly outcomes: Array<Exchange>;
    /** The events from which a turn's calls can be rebuilt, and whether any call is among them. */
    readonly itemEvents: Array<ResponseEvent>;
    calls: boolean;
  };
}

/** @internal Records a response in the store. With `store: false`, only its approvals are kept. */
export const makeRecorder = Effect.fnUntraced(function* (
  job: Job,
  starting: ResponseObject,
): Effect.fn.Return<Recorder, never, Store | MediaSpool> {
  const clock = yield* Effect.clock;
  const recent = (yield* RecentResponses).forTenant(job.tenant);
  const isKept = job.stored || recent !== undefined;
  const recording: Recording = {
    job,
    starting,
    store: (yield* Store).forTenant(job.tenant),
    recent,
    spool: yield* MediaSpool,
    holdLease: yield* leasesInUse,
    reporter: new RoundReporter(job, () => clock.unsafeCurrentTimeMillis(), isKept),
    records: [],
    mediaByItem: new Map(),
    approved: new Map(),
    turn: turnOf(job),
    unwritten: {
      start: job.stored,
      media: [],
      approvals: [],
      outcomes: [],
      itemEvents: [],
      calls: false,
    },
  };
  // A background response has all of its events stored anyway.
  const logsCalls = recording.turn !== undefined && !starting.background &&
    recording.store.conversations.runningTurns !== undefined;
  return {
    onEvent: (event, itemId) => {
      read(recording, event, itemId);
      // `execute` starts a call only once its `CallReady` has been flushed.
      recording.unwritten.calls ||= logsCalls && ["CallReady", "Settled"].includes(event._tag);
    },
    onRoundEnd: (record) => {
      // An image that was fitted again for this round is otherwise dropped with the response.
      for (const id of recording.reporter.endRound(record)) {
        if (job.stored) recording.unwritten.media.push(id);
        else job.media.leaveInSpool(id);
      }
      recording.records.push(record);
    },
    flush: (pending) => {
      if (logsCalls) recording.unwritten.itemEvents.push(...pending.filter(describesItem));
      return hasUnwritten(recording, pending)
        ? flush(recording, pending, writeParts(recording))
        : undefined;
    },
    commit: (response, pending) => commit(recording, response, pending),
    hasStarted: () => isInStore(recording),
    commitUnsent: (response, error) => commitUnsent(recording, response, error),
    onEnd: recording.recent && keepInMemory(recording, recording.recent),
  };
});

const isInStore = ({ job, unwritten }: Recording): boolean => job.stored && !unwritten.start;

/** A response that is to be stored is copied only if it ends without having reached the store. */
const keepInMemory = (recording: Recording, recent: TenantResponses) => {
  const { job, starting, reporter, records } = recording;
  const begin = () => {
    const input = [...job.history.inherited.items, ...job.history.input];
    recent.begin({ response: starting, input, storedAt: job.createdAt, api: job.client.api });
  };
  if (!job.stored) begin();
  return (response: ResponseObject): void => {
    if (isInStore(recording)) return;
    if (job.stored) begin();
    const exchanges = records.flatMap((record) => record.exchanges);
    recent.finish({ response, rounds: reporter.reports, exchanges });
  };
};

const commitUnsent = (recording: Recording, response: ResponseObject, error: GatewayError) => {
  const { job, starting, store, recent, reporter, unwritten } = recording;
  // A store that has just failed is not tried again.
  if (!unwritten.start || error._tag === "StoreError") return Effect.void;
  const onBegun = Effect.suspend(() => {
    unwritten.start = false;
    recent?.remove(job.id);
    // The round's report may refer to media.
    return Effect.ignore(writeParts(recording));
  });
  return storeEarlyFailure(store, job, { starting, response, rounds: reporter.reports, onBegun });
};

const turnOf = ({ request, stored, history }: Job): TurnInConversation | undefined => {
  const conversation = stored ? conversationOf(request) : undefined;
  return conversation ? { conversation, inherited: history.inherited.items.length } : undefined;
};

const read = (recording: Recording, event: LoopEvent, id: string): void => {
  const { job, reporter, mediaByItem, approved, unwritten } = recording;
  reporter.read(event, id);
  if (event._tag === "Settled" || event._tag === "Shrunk") {
    const media = event._tag === "Settled" ? mediaIdsOf(event.result) : event.media;
    mediaByItem.set(id, media);
    unwritten.media.push(...media);
  }
  if (event._tag === "CallReady" && event.approvalId) {
    approved.set(id, { id, approvalId: event.approvalId, call: event.call });
  } else if (event._tag === "Settled") {
    const call = approved.get(id);
    const unsent = isUnsent(event.result) || undefined;
    if (call) {
      const [result, links] = [withMediaMarkers(event.modelView), linksToRecord(event.result)];
      unwritten.outcomes.push({ ...call, result, unsent, links });
    }
  } else if (event._tag === "ApprovalNeeded") {
    const { tool: { label, name, server }, call: { issuer = job.route.upstream, ...call } } = event;
    const place = placeOf(server?.binding);
    unwritten.approvals.push({ id, label, name, place, issuer, call });
  }
};

/** Clients follow a background response from the store, so its events are kept too. */
const keepsEvents = ({ starting }: Recording, pending: Events) =>
  starting.background && pending.length > 0;

const hasUnwritten = (recording: Recording, pending: Events): boolean => {
  const { start, calls, media, approvals, outcomes } = recording.unwritten;
  return start || calls || keepsEvents(recording, pending) ||
    media.length + approvals.length + outcomes.length > 0;
};

const flush = Effect.fnUntraced(function* (recording: Recording, pending: Events, parts: Write) {
  const { job, starting, store, turn, unwritten } = recording;
  if (unwritten.start) {
    const { api } = job.client;
    yield* store.responses.begin({ response: starting, ...job.history, appendTo: turn, api });
    unwritten.start = false;
    yield* Scope.extend(recording.holdLease(leaseOf(recording)), job.scope);
  }
  yield* parts;
  if (keepsEvents(recording, pending)) yield* store.events.append(job.id, pending);
  if (unwritten.calls) {
    unwritten.calls = false;
    const events = unwritten.itemEvents.splice(0);
    if (events.length > 0) yield* store.events.append(job.id, events);
  }
}, Effect.uninterruptible);

/**
 * A background response learns of a cancel sent to another process when it renews its lease. The
 * next turn of a conversation waits for a renewal, to see that this one is alive.
 */
const leaseOf = ({ job: { id, tenant, request, halt }, turn }: Recording): Lease => ({
  kind: "responses",
  tenant,
  id,
  urgent: request.background === true || turn !== undefined,
  onRevoked: request.background ? halt.stop(CANCELLED) : undefined,
});

const writeParts = Effect.fnUntraced(function* ({ job, store, spool, unwritten }: Recording) {
  const { approvals, media, outcomes } = unwritten;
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

const commit = Effect.fnUntraced(function* (
  recording: Recording,
  response: ResponseObject,
  pending: Events,
) {
  const { job, store, reporter, records, mediaByItem, turn, unwritten } = recording;
  unwritten.calls = false;
  if (hasUnwritten(recording, pending)) {
    const parts = writeParts(recording);
    // A part that the store rejects must not stop the failure from being recorded.
    yield* flush(recording, pending, response.status === "failed" ? Effect.ignore(parts) : parts);
  }
  if (!job.stored) return;

  const isWhole = response.status === "completed" || response.status === "incomplete";
  const byItem = recordsByItem(records, response.output);
  const output = response.output.map((item) => ({
    item,
    memo: byItem.get(item.id),
    media: mediaByItem.get(item.id),
  }));
  const mayJoin = yield* job.callLog.beforeCommit(isWhole);
  // A store that knows nothing of failed turns would ignore `only`, and add all of this one.
  const failedTurn = mayJoin && store.conversations.endsInFailedTurn ? turn : undefined;
  const kept = yield* store.responses.finish({
    response,
    output,
    rounds: reporter.reports,
    appendTo: isWhole ? turn : failedTurn && partToKeep(failedTurn, output, hasRun),
  });
  if (!kept) return yield* LEASE_EXPIRED;
});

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
