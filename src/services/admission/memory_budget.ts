// Decides who may hold how much of `limits.inFlight`, and in which order waiting requests get room.
// It is synchronous, for use in socket callbacks.

/** A message, or a request in all, that is no larger than this goes on when the budget is full. */
export const SMALL_MESSAGE = 64 * 1024;

/** What a tenant may always hold in small requests. */
const MIN_SHARE = 16 * SMALL_MESSAGE;

/** The part of the limit by which it may be passed, so that no request can block all others. */
const OVERDRAFT = 1 / 4;

/** The memory that is held for one body or message. */
export interface Reservation {
  /** Grows it to `size` bytes. If that does not fit, it returns false and changes nothing. */
  readonly tryReserve: (size: number) => boolean;
  /** Grows it even past the limit, for bytes that are already in memory. */
  readonly forceReserve: (size: number) => void;
  /**
   * Queues to grow it to `size` bytes, and returns a function that leaves the queue. `answer` may
   * be called at once. It gets false if waiting cannot help.
   */
  readonly enqueue: (size: number, answer: (granted: boolean) => void) => () => void;
  /** Frees what it holds beyond `size` bytes. */
  readonly shrinkTo: (size: number) => void;
  /** Frees the memory. The reservation can then be used again. */
  readonly release: () => void;
  /** How many milliseconds it has spent in the queue since it was last released. */
  waited: number;
}

/** All the memory that one request or connection holds. */
export interface Account {
  readonly tenant: string;
  /** Makes an empty reservation. */
  readonly reservation: () => Reservation;
  readonly held: () => number;
  /** How much more the tenant may keep in caches, which must leave most of its room to requests. */
  readonly spare: () => number;
}

export interface MemoryBudget {
  readonly limit: number;
  /** Whether a tenant leaves room for the others, even while they hold nothing. */
  readonly isShared: () => boolean;
  readonly used: () => number;
  /** Counts the times that a reservation has found no room. */
  readonly shortages: () => number;
  /** Counts the times that the first in a tenant's queue was given room. */
  readonly grants: (tenant: string) => number;
  readonly account: (tenant: string) => Account;
}

interface Holder {
  readonly tenant: string;
  /** Lower for an older account. */
  readonly order: number;
  held: number;
}

interface Waiter {
  readonly holder: Holder;
  /** How many more bytes it needs. */
  readonly needs: () => number;
  readonly answer: (granted: boolean) => void;
}

/** The bytes that each tenant holds. */
type Usage = ReadonlyMap<string, number>;

const totalOf = (usage: Usage) => [...usage.values()].reduce((sum, held) => sum + held, 0);

export const makeMemoryBudget = (limit: number, isShared: () => boolean): MemoryBudget => {
  const usage = new Map<string, number>();
  /** Each tenant's waiters, with those of the oldest request first. */
  const queues = new Map<string, Array<Waiter>>();
  /** Each tenant's request that was let past the limit to end a deadlock, while it runs. */
  const overdrawn = new Map<string, Holder>();
  const grants = new Map<string, number>();
  const ceiling = limit * (1 + OVERDRAFT);
  let accounts = 0;
  let shortages = 0;

  /** The overdraft is also the other tenants' last room, so many requests of one may not take it. */
  const mayOverdraw = ({ tenant, held }: Holder, more: number, among: Usage) => {
    const own = among.get(tenant) ?? 0;
    const isAlone = own - held <= MIN_SHARE;
    return totalOf(among) + more <= ceiling && (!isShared() || isAlone || own + more <= limit);
  };

  /**
   * A tenant's other requests may hold no more than this one leaves free. So busy tenants tend to
   * equal shares, and a request that is alone may take everything. In case one does, the last
   * part of what it holds is not counted against other tenants.
   */
  const fits = (holder: Holder, more: number, among: Usage = usage) => {
    const { tenant, held } = holder;
    const own = among.get(tenant) ?? 0;
    // Small requests need a bound too, since each WebSocket may queue many of them.
    if (held + more <= SMALL_MESSAGE) {
      return own + more <= MIN_SHARE || mayOverdraw(holder, more, among);
    }
    const maxCounted = isShared() ? limit * (1 - OVERDRAFT) : Infinity;
    let free = limit - own - more;
    for (const [other, size] of among) {
      if (other !== tenant) free -= Math.min(size, maxCounted);
    }
    return free >= (isShared() ? own - held : 0) && mayOverdraw(holder, more, among);
  };

  /** What would still be held if every request that is not waiting came to its end. */
  const heldByWaiters = (): Usage =>
    new Map([...queues].map(([tenant, queue]) => {
      const holders = [...new Set(queue.map(({ holder }) => holder))];
      return [tenant, holders.reduce((sum, { held }) => sum + held, 0)];
    }));

  const leave = (waiter: Waiter) => {
    const { tenant } = waiter.holder;
    const rest = queues.get(tenant)?.filter((other) => other !== waiter) ?? [];
    if (rest.length > 0) queues.set(tenant, rest);
    else queues.delete(tenant);
  };
  const settle = (waiter: Waiter, granted: boolean) => {
    const { tenant } = waiter.holder;
    if (granted) grants.set(tenant, (grants.get(tenant) ?? 0) + 1);
    leave(waiter);
    waiter.answer(granted);
    return true;
  };

  /** Answers one of a tenant's waiters if it can, and says whether it did. */
  const advance = (queue: ReadonlyArray<Waiter>): boolean => {
    const [first] = queue;
    if (first === undefined) return false;
    const { holder } = first;
    const more = first.needs();
    if (fits(holder, more)) return settle(first, true);

    const stuck = heldByWaiters();
    if (fits(holder, more, stuck)) return false;
    // The waiters hold what it needs. It goes past the limit, or else the youngest gives way.
    const running = overdrawn.get(holder.tenant);
    if (running && !queue.some((waiter) => waiter.holder === running)) return false;
    if (mayOverdraw(holder, more, usage)) {
      overdrawn.set(holder.tenant, holder);
      return settle(first, true);
    }
    if (mayOverdraw(holder, more, stuck)) return false;
    return settle(queue.findLast(({ holder }) => holder.held > SMALL_MESSAGE) ?? first, false);
  };

  /** The tenant that holds the least is served first. */
  const serveWaiters = () => {
    const heldBy = (tenant: string) => usage.get(tenant) ?? 0;
    while (queues.size > 0) {
      const inTurn = [...queues].sort(([a], [b]) => heldBy(a) - heldBy(b));
      if (!inTurn.some(([, queue]) => advance(queue))) return;
    }
  };

  const reservationOf = (holder: Holder): Reservation => {
    const { tenant } = holder;
    let reserved = 0;
    const resize = (size: number) => {
      const own = (usage.get(tenant) ?? 0) + size - reserved;
      if (own > 0) usage.set(tenant, own);
      else usage.delete(tenant);
      holder.held += size - reserved;
      reserved = size;
    };
    const forceReserve = (size: number) => resize(Math.max(size, reserved));
    const shrinkTo = (size: number) => {
      if (reserved <= size) return;
      resize(size);
      if (holder.held === 0 && overdrawn.get(tenant) === holder) overdrawn.delete(tenant);
      serveWaiters();
    };
    const reservation: Reservation = {
      waited: 0,
      forceReserve,
      shrinkTo,
      tryReserve: (size) => {
        if (size <= reserved || fits(holder, size - reserved)) forceReserve(size);
        else shortages++;
        return size <= reserved;
      },
      enqueue: (size, answer) => {
        const waiter: Waiter = {
          holder,
          needs: () => Math.max(size - reserved, 0),
          answer: (granted) => {
            if (granted) forceReserve(size);
            answer(granted);
          },
        };
        const total = holder.held + waiter.needs();
        if (size <= reserved || total <= SMALL_MESSAGE) waiter.answer(true);
        else if (total > ceiling) waiter.answer(false);
        else {
          const queue = [...queues.get(tenant) ?? [], waiter];
          queues.set(tenant, queue.sort((a, b) => a.holder.order - b.holder.order));
          serveWaiters();
          if (size > reserved) shortages++;
        }
        return () => {
          leave(waiter);
          serveWaiters();
        };
      },
      release: () => {
        reservation.waited = 0;
        shrinkTo(0);
      },
    };
    return reservation;
  };

  const spareFor = (tenant: string) => {
    const own = usage.get(tenant) ?? 0;
    return (limit - totalOf(usage) + own) / (isShared() ? 4 : 2) - own;
  };

  return {
    limit,
    isShared,
    used: () => totalOf(usage),
    shortages: () => shortages,
    grants: (tenant) => grants.get(tenant) ?? 0,
    account: (tenant) => {
      const holder = { tenant, order: accounts++, held: 0 };
      return {
        tenant,
        reservation: () => reservationOf(holder),
        held: () => holder.held,
        spare: () => spareFor(tenant),
      };
    },
  };
};
