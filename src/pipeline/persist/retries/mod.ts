// Opens responses in such a way that a request which is sent again runs no tool twice.
import { Chunk, Effect, FiberSet, Scope, Stream } from "effect";
import type { Settings } from "../../../domain/config/schema.ts";
import type { GatewayError } from "../../../domain/errors.ts";
import type { HeaderMap } from "../../../domain/headers.ts";
import { asObject } from "../../../domain/json.ts";
import type { RequestRecord } from "../../../domain/request_record.ts";
import type { ResponseEvent } from "../../../domain/responses/events.ts";
import type { ResponseObject } from "../../../domain/responses/response.ts";
import { hasGatewayTools } from "../../../domain/tools/toolset.ts";
import type { RequestRecords, TenantStore } from "../../../services/store/contract.ts";
import { Store } from "../../../services/store/store.ts";
import type { OpenResponse } from "../../gateway/open_response.ts";
import type { Job } from "../../job.ts";
import type { EarlierAttempt } from "../../prepare/mod.ts";
import { checkRequest } from "../../prepare/request.ts";
import type { Background } from "../background.ts";
import { scopedRoom } from "../read_room.ts";
import { isRunning, retrieveResponse } from "../stored_response.ts";
import { Attempt } from "./attempt.ts";
import { makeCallLog, readOnlyCallLog } from "./call_log.ts";
import { claim } from "./claim.ts";
import { detach } from "./detach.ts";
import {
  addResponse,
  type EarlierResponses,
  hasMovedOn,
  readResponses,
  removeEarlierTurn,
  toEarlierAttempt,
} from "./earlier_responses.ts";
import { KEY_HEADER, makeIdentify } from "./identity.ts";
import { endingIn, findBackground, joinBackground, joinForeground } from "./join.ts";
import { makeRunningAttempts } from "./running_attempts.ts";

/** A request, and the steps that answer it. */
export interface Incoming<R> {
  readonly body: unknown;
  readonly tenant: string;
  /** With their names in lower case. */
  readonly headers: HeaderMap;
  readonly settings: Settings;
  /** Admits and prepares the request. Given a `Job`, it prepares it again in that job's place. */
  readonly start: (earlier?: EarlierAttempt, replaces?: Job) => Effect.Effect<Job, GatewayError, R>;
  readonly run: (job: Job) => Effect.Effect<OpenResponse, GatewayError, R>;
  readonly whileWaiting: Effect.Effect<void> | undefined;
  /** How many rounds of the earlier attempts are in the request's own input. */
  readonly roundsSeen?: number;
}

/**
 * A quota could hold a retry back until its record has expired, and its tool would then run again.
 * But each retry asks the model, so not all of them can be let through.
 */
const MAX_RETRIES_OVER_QUOTA = 10;

const WRITE_EVENTS_EVERY = "100 millis";

type Opens<R> = Effect.fn.Return<OpenResponse, GatewayError, R | Scope.Scope>;

export const makeRetries = Effect.fnUntraced(function* (
  background: Background,
  accepting: Effect.Effect<void, GatewayError>,
) {
  const stores = yield* Store;
  const running = yield* makeRunningAttempts;
  const fibers = yield* FiberSet.make();
  const identify = makeIdentify();

  /** With no key, only a request that may run tools has a record, so it is prepared first. */
  const openAttached = Effect.fnUntraced(function* <R>(incoming: Incoming<R>): Opens<R> {
    const { body, tenant, headers, settings, whileWaiting } = incoming;
    const job = yield* incoming.start();
    const store = hasGatewayTools(job.tools) ? stores.forTenant(tenant) : undefined;
    const records = store?.requests;
    if (!records) return yield* incoming.run(job);
    const identity = yield* identify(body, headers, settings, tenant);
    const options = { tenant, records, identity, running, accepting, whileWaiting };
    const attempt = yield* Effect.catchTag(
      claim({ ...options, isKnown: (record) => hasMovedOn(store, records, record) }),
      "StoreError",
      (error) => identity.mayBeRepeat ? Effect.fail(error) : Effect.succeed(error),
    );
    if (!(attempt instanceof Attempt)) {
      return yield* incoming.run({ ...job, callLog: readOnlyCallLog(attempt) });
    }
    const earlier = yield* readResponses(attempt);
    const retry = earlier &&
      (yield* incoming.start(toEarlierAttempt(attempt, earlier, store), job));
    return yield* runAttempt(incoming, attempt, earlier, store, retry ?? job);
  });

  /** A response that outlives its connection can be joined, so its record is looked up first. */
  const openDetached = Effect.fnUntraced(function* <R>(
    incoming: Incoming<R>,
    store: TenantStore,
    records: RequestRecords,
  ): Opens<R> {
    const { body, tenant, headers, settings, whileWaiting } = incoming;
    const request = yield* checkRequest(body, settings.limits);
    const identity = yield* identify(body, headers, settings, tenant);
    const responseOf = (record: RequestRecord) => findBackground(store, records, record);
    const makeRoom = yield* scopedRoom;
    const join = (record: RequestRecord) =>
      request.background
        ? Effect.flatMap(
          responseOf(record),
          (response) =>
            response && (isRunning(response) || isFinal(response, identity.hasKey))
              ? joinBackground(
                request,
                response,
                background.resume(tenant, response.id, -1),
                retrieveResponse(store, response.id, makeRoom),
              )
              : Effect.succeed(undefined),
        )
        : joinForeground(records, request, record);
    // A client can read that a background response has ended before its record says so.
    const isKnown = (record: RequestRecord) =>
      Effect.flatMap(
        responseOf(record),
        (response) =>
          response && isFinal(response, false)
            ? Effect.succeed(true)
            : hasMovedOn(store, records, record),
      );
    const options = { tenant, records, identity, running, accepting, whileWaiting };

    const attempt = yield* claim({ ...options, join, isKnown });
    if (!(attempt instanceof Attempt)) return attempt;
    let earlier: EarlierResponses | undefined;
    const prepare = Effect.gen(function* () {
      yield* running.adopt(attempt);
      earlier = yield* readResponses(attempt);
      return yield* incoming.start(earlier && toEarlierAttempt(attempt, earlier, store));
    });
    const open = (job: Job) =>
      identity.hasKey || hasGatewayTools(job.tools)
        ? runAttempt(incoming, attempt, earlier, store, job)
        : Effect.zipRight(running.release(attempt), incoming.run(job));
    return yield* request.background
      ? background.start(prepare, open)
      : detach(fibers, attempt, prepare, open);
  });

  return <R>(incoming: Incoming<R>): Effect.Effect<OpenResponse, GatewayError, R | Scope.Scope> => {
    const inBackground = asObject(incoming.body).background === true;
    if (!inBackground && !incoming.headers[KEY_HEADER]) return openAttached(incoming);
    const store = stores.forTenant(incoming.tenant);
    if (store.requests) return openDetached(incoming, store, store.requests);
    // Checked here, since after the Layer has closed no fiber would start to refuse the request.
    return inBackground
      ? Effect.zipRight(accepting, background.start(incoming.start(), incoming.run))
      : openAttached(incoming);
  };
});

/** Whether a retry has nothing to add. Only a client's own request cancels a background response. */
const isFinal = ({ status, background }: ResponseObject, hasKey: boolean): boolean =>
  status === "completed" || status === "incomplete" ||
  (status === "cancelled" && background && hasKey);

/** Runs a job as an attempt, which is told of each batch of events before the client is. */
const runAttempt = Effect.fnUntraced(function* <R>(
  incoming: Incoming<R>,
  attempt: Attempt,
  earlier: EarlierResponses | undefined,
  store: TenantStore,
  job: Job,
): Opens<R> {
  const { hasKey } = attempt.options;
  const { background } = job.request;
  addResponse(attempt, earlier, job);
  // The record must name this response before the earlier ones leave their conversation.
  const replaceTurn = earlier?.conversation &&
    Effect.zipRight(attempt.flush, removeEarlierTurn(attempt, earlier, store));
  const callLog = makeCallLog(attempt, replaceTurn, incoming.roundsSeen);
  const finishesEarlier = attempt.ranTool && (earlier?.ids.length ?? 0) <= MAX_RETRIES_OVER_QUOTA;
  const opened = yield* incoming.run({ ...job, callLog, finishesEarlier });

  // Events are written behind the client's stream and a few at a time, so that they do not slow it.
  const hasEvents = yield* Effect.makeLatch();
  if (hasKey || background) {
    yield* Effect.zipRight(hasEvents.await, hasEvents.close).pipe(
      Effect.zipRight(attempt.flushEvents),
      Effect.zipRight(Effect.sleep(WRITE_EVENTS_EVERY)),
      Effect.forever,
      Effect.forkScoped,
    );
  }

  let isFirst = true;
  const note = (batch: ReadonlyArray<ResponseEvent>): Effect.Effect<void> | undefined => {
    if (isFirst && job.stored) attempt.storedResponse = job.id;
    // A background response stores its own events, so its first ones are enough to find it by.
    let isBehind = false;
    if (background ? isFirst : hasKey) {
      isBehind = attempt.addEvents(batch);
      hasEvents.unsafeOpen();
    }
    isFirst = false;
    const response = endingIn(batch);
    if (response) return attempt.stop({ hasEnded: isFinal(response, hasKey) });
    return isBehind ? attempt.flushEvents : undefined;
  };
  return {
    ...opened,
    events: Stream.mapChunksEffect(
      opened.events,
      (chunk) => Effect.as(note(Chunk.toReadonlyArray(chunk)) ?? Effect.void, chunk),
    ),
    forEachBatch: (f) =>
      opened.forEachBatch((batch) => {
        const written = note(batch);
        return written ? Effect.flatMap(written, () => f(batch)) : f(batch);
      }),
  };
});
