import { Clock, Effect } from "effect";
import { type LogFields, RequestLog } from "../../services/telemetry/logging.ts";

/** Gives a response a log line of its own, since its socket gets one only on closing. */
export const logTurn = <A, E, R>(
  tenant: string,
  turn: Effect.Effect<A, E, R>,
): Effect.Effect<A, E, R> =>
  Effect.flatMap(Clock.currentTimeMillis, (start) => {
    let notes: LogFields = { tenant };
    const log = Effect.flatMap(
      Clock.currentTimeMillis,
      (end) =>
        Effect.annotateLogs(Effect.logInfo("response.create"), {
          duration_ms: end - start,
          ...notes,
        }),
    );
    return turn.pipe(
      Effect.provideService(RequestLog, (more) => notes = { ...notes, ...more }),
      Effect.ensuring(log),
    );
  });
