const MINUTE = 60_000;

/** Takes one from a tenant's allowance and gives 0, or gives the milliseconds until it has one. */
export type RateLimiter = (tenant: string, perMinute: number, now: number) => number;

/** A token bucket for each tenant, which holds a minute's worth and refills evenly. */
export const makeRateLimiter = (): RateLimiter => {
  // In order of last use. A bucket left for a minute is full, and so need not be remembered.
  const buckets = new Map<string, { readonly spent: number; readonly at: number }>();
  return (tenant, perMinute, now) => {
    for (const [name, { at }] of buckets) {
      if (now - at < MINUTE) break;
      buckets.delete(name);
    }
    const { spent: before, at } = buckets.get(tenant) ?? { spent: 0, at: now };
    // A token is MINUTE units, which keeps the sums whole. The clock may have been set back.
    const spent = Math.max(before - Math.max(now - at, 0) * perMinute, 0);
    const short = spent + MINUTE - perMinute * MINUTE;
    buckets.delete(tenant);
    buckets.set(tenant, { spent: short > 0 ? spent : spent + MINUTE, at: now });
    return Math.max(short / perMinute, 0);
  };
};
