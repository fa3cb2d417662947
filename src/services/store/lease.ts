import { Clock, Duration, Effect } from "effect";

/** Work that is running says so this often, and is taken for dead once its lease has run out. */
export const RENEW_EVERY = Duration.seconds(5);
const LEASE = Duration.seconds(20);

/** When a lease that is taken or renewed now will end. */
export const leaseEnd: Effect.Effect<number> = Effect.map(
  Clock.currentTimeMillis,
  (now) => now + Duration.toMillis(LEASE),
);
