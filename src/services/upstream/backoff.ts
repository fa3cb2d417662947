import { Duration, Schedule } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import { CONNECTION_FAILED } from "./transport.ts";

const RETRIES = 2;
const LONGEST_WAIT = Duration.seconds(20);

/** When to send a model call again. Only a `patient` caller waits for a server that is busy. */
export const backoff = (patient: boolean): Schedule.Schedule<unknown, GatewayError> =>
  Schedule.identity<GatewayError>().pipe(
    Schedule.intersect(Schedule.recurs(patient ? RETRIES : 1)),
    Schedule.whileOutput(([error]) => isTransient(error, patient)),
    Schedule.addDelay(([error, retries]) =>
      patient ? askedWait(error) ?? Duration.millis(250 * 4 ** retries) : Duration.zero
    ),
  );

const isTransient = (error: GatewayError, patient: boolean): boolean =>
  error._tag === "UpstreamError" &&
  // A kept-alive socket can close just as it is reused, so that is always worth one more try.
  (error.code === CONNECTION_FAILED ||
    (patient && [429, 502, 503].includes(error.status) &&
      Duration.lessThanOrEqualTo(askedWait(error) ?? 0, LONGEST_WAIT)));

const askedWait = (error: GatewayError): Duration.Duration | undefined => {
  const seconds = error._tag === "UpstreamError" ? Number(error.retryAfter) : NaN;
  return Number.isFinite(seconds) ? Duration.seconds(seconds) : undefined;
};
