import type { Stream } from "effect";
import type { GatewayError } from "../domain/errors.ts";
import type { ResponseEvent } from "../domain/responses/events.ts";
import type { MediaSpool } from "../services/media/spool/media_spool.ts";
import type { Sealer } from "../services/sealer.ts";
import type { Store } from "../services/store/store.ts";
import type { BudgetedEvent, CompactedEvent, LoopEvent } from "./events.ts";
import type { Job } from "./job.ts";
import { decide } from "./loop/decide.ts";
import { makeRecorder } from "./persist/recorder.ts";
import type { Round } from "./round.ts";
import { compact as addModelViews } from "./stages/compact.ts";
import { emit as emitWith } from "./stages/emit/mod.ts";

export { parse } from "./stages/parse.ts";
export { reorder } from "./stages/reorder.ts";
export { intercept } from "./stages/intercept/mod.ts";
export { execute } from "./stages/execute.ts";
export { budget } from "./stages/budget/mod.ts";
export type { ModelEvent } from "../domain/protocols/events.ts";
export type {
  BudgetedEvent,
  CompactedEvent,
  ExecutedEvent,
  InterceptedEvent,
  LoopEvent,
  OrderedEvent,
} from "./events.ts";
export type { Job } from "./job.ts";
export type { Round } from "./round.ts";

// A program that composes the stages itself has no loop and no recorder, so the public `compact`
// and `emit` include what they need of those.

/**
 * Adds to each result the model's view of it, and ends the round with `Next`, which holds the next
 * round's state, or with `Finish`.
 *
 * @example
 * ```ts
 * const run = (round: Round, events: Stream.Stream<BudgetedEvent>) => compact(round)(events);
 * ```
 */
export const compact =
  (round: Round) =>
  <E, R>(events: Stream.Stream<BudgetedEvent, E, R>): Stream.Stream<CompactedEvent, E, R> =>
    events.pipe(addModelViews(round), decide(round));

/**
 * Turns the events of all rounds into those of the Responses API, and stores the response. The
 * stream fails only if it has sent nothing. After that, a failure becomes `response.failed`.
 *
 * @example
 * ```ts
 * const run = (round: Round, events: Stream.Stream<LoopEvent>) => emit(round.job)(events);
 * ```
 */
export const emit = (job: Job) =>
<R>(
  events: Stream.Stream<LoopEvent, GatewayError, R>,
): Stream.Stream<ResponseEvent, GatewayError, R | Sealer | Store | MediaSpool> =>
  events.pipe(emitWith(job, makeRecorder));
