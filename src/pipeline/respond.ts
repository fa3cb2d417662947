import { identity, Stream } from "effect";
import type { GatewayError } from "../domain/errors.ts";
import type { ResponseEvent } from "../domain/responses/events.ts";
import type { ImageBudget } from "../services/media/images/image_budget.ts";
import type { MediaSpool } from "../services/media/spool/media_spool.ts";
import type { Sealer } from "../services/sealer.ts";
import type { Store } from "../services/store/store.ts";
import type { McpClients } from "../services/tools/mcp/mcp_clients.ts";
import type { Upstream } from "../services/upstream/upstream.ts";
import type { ExecutedEvent } from "./events.ts";
import type { Job } from "./job.ts";
import { loop } from "./loop/mod.ts";
import type { Observer } from "./observe/mod.ts";
import { makeRecorder } from "./persist/recorder.ts";
import type { Round } from "./round.ts";
import { budget } from "./stages/budget/mod.ts";
import { compact } from "./stages/compact.ts";
import { emit } from "./stages/emit/mod.ts";
import { execute } from "./stages/execute.ts";
import { intercept } from "./stages/intercept/mod.ts";
import { checkEarlierCalls, checkNewCalls, type Policy } from "./stages/intercept/policy.ts";
import { parse } from "./stages/parse.ts";
import { reorder } from "./stages/reorder.ts";

/**
 * A stage of your own, which sees each tool result before the model or the client does. It is
 * called once for each model call. It runs with the services of its request, and with a `Scope`
 * that closes when the response ends. It cannot stop a call: one whose events it filters out still
 * runs. Use `beforeCall` for that.
 *
 * @example
 * ```ts
 * const logResults: AfterExecute = (events) =>
 *   Stream.tap(events, (e) => e._tag === "Returned" ? Effect.log(e.tool.name) : Effect.void);
 * ```
 */
export type AfterExecute<Needs = never> = <R>(
  events: Stream.Stream<ExecutedEvent, GatewayError, R>,
  round: Round,
) => Stream.Stream<ExecutedEvent, GatewayError, R | Needs>;

export type PipelineServices = Upstream | McpClients | ImageBudget | MediaSpool | Store | Sealer;

/** What an application adds to each response. */
interface Hooks<Needs> {
  readonly afterExecute: AfterExecute<Needs>;
  readonly policy: Policy | undefined;
}

/** The one path that every response takes. */
export const respond = <Needs>(
  job: Job,
  { afterExecute, policy }: Hooks<Needs>,
  observer: Observer,
): Stream.Stream<ResponseEvent, GatewayError, PipelineServices | Needs> =>
  loop(job, {
    fromModel: (round, upstreamBytes) =>
      upstreamBytes.pipe(
        parse(round),
        reorder,
        intercept(round),
        policy ? checkNewCalls(round, policy) : identity,
        job.callLog.record,
      ),
    fromEarlier: (round, calls) => policy ? checkEarlierCalls(round, policy)(calls) : calls,
    fromCalls: (round, intercepted) =>
      intercepted.pipe(
        execute(round),
        (events) => afterExecute(events, round),
        budget(round),
        compact(round),
      ),
  }).pipe(observer.watch, emit(job, makeRecorder), Stream.ensuringWith(observer.finish));
