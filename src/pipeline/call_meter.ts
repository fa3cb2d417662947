// Counts one model call, however it ends.
import { Cause, Effect, Exit, Option } from "effect";
import { type GatewayError, isCancellation } from "../domain/errors.ts";
import type { ModelEvent } from "../domain/protocols/events.ts";
import type { Route } from "../domain/protocols/mod.ts";
import type { Usage } from "../domain/responses/usage.ts";
import type { Job } from "./job.ts";

const BYTES_PER_TOKEN = 4;

/** A call that its client has left has neither. */
interface CallEnd {
  readonly usage?: Usage;
  readonly error?: GatewayError;
}

/** Counts a call that has ended, and returns its tokens. One that was refused has none. */
export type CallMeter = (end: CallEnd) => Usage | undefined;

/** The meter of each response's latest call, until that has been counted. */
const running = new WeakMap<Job["usage"], CallMeter>();

/**
 * Call this as a model call starts, with its prompt's estimated tokens. The output is measured by
 * what `parse` has decoded, which includes the arguments that no client sees, at no cost to a delta.
 */
export const startMeter = (
  { usage, written }: Pick<Job, "usage" | "written">,
  route: Route,
  input: number,
): CallMeter => {
  const sizeBefore = written.textSize;
  const meter: CallMeter = ({ usage: reported, error }) => {
    // No event tells of a refusal, but it shows when another call, such as a summary, has begun.
    if (running.get(usage) === meter) running.delete(usage);
    else if (reported === undefined) return undefined;
    const output = (written.textSize - sizeBefore) / BYTES_PER_TOKEN;
    // A server reads a prompt before it answers, so leaving early does not make the prompt free.
    const wasRefused = error !== undefined && !isCancellation(error) && output === 0 && !reported;
    return wasRefused ? undefined : usage.addModelCall(route, reported, { input, output });
  };
  running.set(usage, meter);
  return meter;
};

/** Counts the call that a response leaves running, so that its log line has all of its tokens. */
export const stopMeter = ({ usage }: Pick<Job, "usage">, error: GatewayError | undefined): void =>
  void running.get(usage)?.({ error });

/** Counts a call that is no round of the response, and so is not seen by its observer. */
export const metered =
  (job: Job, input: number) =>
  <R>(call: Effect.Effect<Events, GatewayError, R>): Effect.Effect<Events, GatewayError, R> =>
    Effect.suspend(() => {
      const meter = startMeter(job, job.route, input);
      return Effect.onExit(call, (exit) => Effect.sync(() => meter(endOf(exit, job))));
    });

type Events = ReadonlyArray<ModelEvent>;

const endOf = (exit: Exit.Exit<Events, GatewayError>, { halt }: Job): CallEnd => {
  if (Exit.isFailure(exit)) {
    return { error: Option.getOrUndefined(Cause.failureOption(exit.cause)) ?? halt.error };
  }
  const { usage, outcome } = exit.value.find((event) => event._tag === "End") ?? {};
  return { usage, error: outcome?._tag === "Failed" ? outcome.error : undefined };
};
