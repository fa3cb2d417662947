import { Duration, Effect } from "effect";

/** Notices when activity stops. Activity only writes a timestamp, so it can be frequent. */
export interface IdleTimer {
  /** Records activity. */
  readonly touch: () => void;
  /** The milliseconds until the span is over, if there is no more activity. */
  readonly left: () => number;
  /** Completes once there has been no activity for the whole span. */
  readonly elapsed: Effect.Effect<void>;
}

export const makeIdleTimer = (span: Duration.DurationInput): Effect.Effect<IdleTimer> =>
  Effect.clockWith((clock) =>
    Effect.sync(() => {
      const millis = Duration.toMillis(span);
      let last = clock.unsafeCurrentTimeMillis();
      const left = () => Math.max(last + millis - clock.unsafeCurrentTimeMillis(), 0);
      const elapsed: Effect.Effect<void> = Effect.suspend(() =>
        left() > 0 ? Effect.zipRight(Effect.sleep(left()), elapsed) : Effect.void
      );
      const touch = () => {
        last = clock.unsafeCurrentTimeMillis();
      };
      return { touch, left, elapsed };
    })
  );
