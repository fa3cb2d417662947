// A response that fails before it has sent anything reaches its client as an HTTP error. It is
// stored all the same, for the operator to find. It joins no conversation and claims no approval.
import { Cause, Effect } from "effect";
import { withShortSettings } from "../../domain/conversation/excerpt.ts";
import type { RoundReport } from "../../domain/conversation/round_report.ts";
import type { ResponseObject } from "../../domain/responses/response.ts";
import { describeCause } from "../../domain/text.ts";
import { awaitWithin } from "../../services/fibers.ts";
import type { TenantStore } from "../../services/store/contract.ts";
import type { PreparedRequest } from "../job.ts";

/** The store shares the input among a client's retries, but each has its own copy of the settings. */
const SETTINGS_SIZE = 8 * 2 ** 10;

/** How long the client's error waits for the store. After that the write goes on alone. */
const CLIENT_WAITS = "1 second";
const GIVE_UP_AFTER = "30 seconds";

interface EarlyFailure {
  readonly starting: ResponseObject;
  readonly response: ResponseObject;
  readonly rounds: ReadonlyArray<RoundReport>;
  /** Runs once the store has the response, which may be after the client has its error. */
  readonly onBegun: Effect.Effect<void>;
}

/** It never fails, since the client must get the error that it came for. */
export const storeEarlyFailure = (
  { responses }: TenantStore,
  { id, history, client: { api } }: PreparedRequest,
  { starting, response, rounds, onBegun }: EarlyFailure,
): Effect.Effect<void> =>
  Effect.gen(function* () {
    const short = (whole: ResponseObject) => withShortSettings(whole, SETTINGS_SIZE);
    yield* responses.begin({ response: short(starting), ...history, api });
    yield* onBegun;
    const output = response.output.map((item) => ({ item }));
    yield* responses.finish({ response: short(response), output, rounds });
  }).pipe(
    Effect.timeout(GIVE_UP_AFTER),
    Effect.catchAllCause((cause) =>
      Effect.logWarning(`Response ${id} was not stored: ${describeCause(Cause.squash(cause))}`)
    ),
    Effect.interruptible,
    Effect.forkDaemon,
    Effect.flatMap((write) => awaitWithin(write, CLIENT_WAITS)),
    Effect.asVoid,
  );
