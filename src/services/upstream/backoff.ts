import { Duration } from "effect";
import type { UpstreamError } from "../../domain/errors.ts";
import { CONNECTION_FAILED } from "./transport.ts";

const RETRIES = 2;
const LONGEST_WAIT_SECONDS = 20;

/**
 * How long to wait before sending a model call again unchanged, if that is worth doing. Only a
 * `patient` caller waits for a server that is busy.
 */
export const retryDelay = (
  { code, status, retryAfter }: UpstreamError,
  patient: boolean,
  retries: number,
): Duration.Duration | undefined => {
  // A kept-alive socket can close just as it is reused, so that is always worth one more try.
  if (!patient) return code === CONNECTION_FAILED && retries === 0 ? Duration.zero : undefined;
  const asked = Number(retryAfter);
  if (retries >= RETRIES || ![429, 502, 503].includes(status) || asked > LONGEST_WAIT_SECONDS) {
    return undefined;
  }
  return Number.isNaN(asked) ? Duration.millis(250 * 4 ** retries) : Duration.seconds(asked);
};
