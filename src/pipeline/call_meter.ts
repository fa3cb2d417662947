// Counts one model call, however it ends.
import { type GatewayError, isCancellation } from "../domain/errors.ts";
import type { Route } from "../domain/protocols/mod.ts";
import type { Usage } from "../domain/responses/usage.ts";
import type { Job } from "./job.ts";

const BYTES_PER_TOKEN = 4;

/** A call that its client has left has neither. */
export interface CallEnd {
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
