// Notices a client that has stopped sending or reading. Only a lack of progress counts, so a slow
// transfer may take as long as it needs.
import { Duration, Effect } from "effect";
import { RequestError } from "../../domain/errors.ts";
import { InFlight, SMALL_MESSAGE } from "../../services/admission/in_flight.ts";
import { Config } from "../../services/config.ts";
import { makeIdleTimer } from "../../services/fibers.ts";

export const CHECK_UPLOAD_EVERY = "1 second";

/** An upload must grow by this factor, or a byte now and then would keep a large one in memory. */
const MIN_GROWTH = 1.01;

/** How long an upload may be silent while others find no room in memory. */
const SILENCE_WHEN_FULL = "5 seconds";

/** Fails when an upload has stalled. `received` gives its bytes, or nothing while Sluice holds it up. */
export const watchUpload = Effect.fnUntraced(function* (
  received: () => number | undefined,
): Effect.fn.Return<never, RequestError, Config> {
  const { clientSilence } = (yield* Config).limits;
  const inFlight = yield* InFlight;
  const slow = yield* makeIdleTimer(clientSilence);
  const silent = yield* makeIdleTimer(SILENCE_WHEN_FULL);
  let size = received() ?? 0;
  let goal = size * MIN_GROWTH;
  let shortages = inFlight.shortages();
  for (;;) {
    yield* Effect.sleep(CHECK_UPLOAD_EVERY);
    const latest = received();
    if (latest !== size) {
      size = latest ?? size;
      shortages = inFlight.shortages();
      silent.touch();
    }
    if (size > goal || latest === undefined) {
      goal = size * MIN_GROWTH;
      slow.touch();
    }
    if (slow.left() === 0) {
      const period = Duration.format(clientSilence);
      return yield* uploadTimeout(`It made almost no progress in ${period} (limits.clientSilence)`);
    }
    if (size > SMALL_MESSAGE && silent.left() === 0 && inFlight.shortages() > shortages) {
      return yield* uploadTimeout("Other requests needed the memory it held (limits.inFlight)");
    }
  }
});

const uploadTimeout = (reason: string) =>
  new RequestError({
    status: 408,
    code: "request_timeout",
    message: `The upload of the request stalled. ${reason}.`,
  });

/** Times the writes that wait for one client. It runs one timer, however many writes there are. */
export interface WriteTimer {
  /** Call it when a write begins to wait. */
  readonly start: () => void;
  /** Call it when the client has taken that write. */
  readonly stop: () => void;
  /** Completes once writes have waited for `limits.clientSilence`, and none has been taken. */
  readonly stalled: Effect.Effect<void>;
}

export const makeWriteTimer: Effect.Effect<WriteTimer, never, Config> = Effect.gen(function* () {
  const idle = yield* makeIdleTimer((yield* Config).limits.clientSilence);
  let waiting = 0;
  return {
    start: () => {
      if (waiting++ === 0) idle.touch();
    },
    stop: () => {
      waiting--;
      idle.touch();
    },
    stalled: idle.elapsed.pipe(
      Effect.map(idle.touch),
      Effect.repeat({ until: () => waiting > 0 }),
      Effect.zipRight(
        Effect.logInfo("Cut off a client that does not read (limits.clientSilence)."),
      ),
    ),
  };
});

/** Node reports only whole writes, so a larger one is split in order to see its progress. */
export const MAX_WRITE = 64 * 1024;

export const splitWrite = (data: string | Uint8Array): ReadonlyArray<Uint8Array> => {
  const bytes = typeof data === "string" ? Buffer.from(data) : data;
  return Array.from(
    { length: Math.ceil(bytes.length / MAX_WRITE) },
    (_, i) => bytes.subarray(i * MAX_WRITE, (i + 1) * MAX_WRITE),
  );
};
