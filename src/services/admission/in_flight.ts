import { isAscii } from "node:buffer";
import { Clock, Context, Deferred, Effect, Layer, Scope } from "effect";
import { DEFAULT_TENANT } from "../../domain/caller.ts";
import { hasManyTenants } from "../../domain/config/tenants.ts";
import { UnavailableError } from "../../domain/errors.ts";
import { VALUE_SIZE, valueCounter } from "../../domain/json_text.ts";
import { asBuffer } from "../../domain/media/media.ts";
import { formatSize } from "../../domain/text.ts";
import { type Config, latestConfig } from "../config.ts";
import {
  type Account,
  makeMemoryBudget,
  type MemoryBudget,
  type Reservation,
  SMALL_MESSAGE,
} from "./memory_budget.ts";

export { type MemoryBudget, type Reservation, SMALL_MESSAGE };

/** The budget that `limits.inFlight` sets. The default has no limit, so a stage can run alone. */
export class InFlight extends Context.Reference<InFlight>()("sluice/InFlight", {
  defaultValue: () => makeMemoryBudget(Infinity, () => false),
}) {
  static readonly layer: Layer.Layer<never, never, Config> = Layer.effect(
    InFlight,
    Effect.map(
      latestConfig,
      (latest) => makeMemoryBudget(latest().limits.inFlight, () => hasManyTenants(latest())),
    ),
  );
}

/** The account of the request that is being served, and the budget that it belongs to. */
class CurrentAccount extends Context.Reference<CurrentAccount>()("sluice/CurrentAccount", {
  defaultValue: (): { readonly budget: MemoryBudget; readonly account: Account } | undefined =>
    undefined,
}) {}

/** The account of the request that is being served. A stage that runs alone gets a new one. */
export const currentAccount: Effect.Effect<Account> = Effect.contextWith(
  (context: Context.Context<never>) => accountIn(context),
);

const openAccountIn = (context: Context.Context<never>): Account | undefined => {
  const current = Context.get(context, CurrentAccount);
  return current?.budget === Context.get(context, InFlight) ? current.account : undefined;
};

const accountIn = (context: Context.Context<never>): Account =>
  openAccountIn(context) ?? Context.get(context, InFlight).account(DEFAULT_TENANT);

/** Counts all that an effect reserves as a new request of `tenant`. */
export const withNewAccount =
  (tenant: string) => <A, E, R>(effect: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> =>
    Effect.flatMap(
      InFlight,
      (budget) =>
        Effect.provideService(effect, CurrentAccount, { budget, account: budget.account(tenant) }),
    );

/** Like `withNewAccount`, but an effect that is part of a request of `tenant` stays part of it. */
export const chargeTo =
  (tenant: string) => <A, E, R>(effect: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> =>
    Effect.contextWithEffect((context: Context.Context<never>) =>
      openAccountIn(context)?.tenant === tenant ? effect : withNewAccount(tenant)(effect)
    );

/** An empty reservation of the current request, which is released when the scope closes. */
export const scopedReservation: Effect.Effect<Reservation, never, Scope.Scope> = Effect
  .contextWithEffect((context: Context.Context<Scope.Scope>) => {
    const reservation = accountIn(context).reservation();
    // Cheaper than `acquireRelease`, and as safe, since an empty reservation holds nothing.
    const release = Effect.sync(reservation.release);
    return Effect.as(Scope.addFinalizer(Context.get(context, Scope.Scope), release), reservation);
  });

/** How long a reservation waits for room, in however many steps it grows. */
const MAX_WAIT_MILLIS = 10_000;

/** Grows a reservation to `size` bytes. With no room, it waits its turn briefly and then fails. */
export const growTo = Effect.fnUntraced(function* (
  reservation: Reservation,
  size: number,
): Effect.fn.Return<void, UnavailableError> {
  const answer = yield* Deferred.make<boolean>();
  const granted = yield* Effect.acquireUseRelease(
    Effect.sync(() =>
      reservation.enqueue(size, (granted) => Deferred.unsafeDone(answer, Effect.succeed(granted)))
    ),
    () =>
      Effect.if(Deferred.isDone(answer), {
        onTrue: () => answer,
        onFalse: () => awaitAnswer(reservation, answer),
      }),
    (leaveQueue) => Effect.sync(leaveQueue),
  );
  if (!granted) return yield* overBudget(yield* InFlight);
});

const awaitAnswer = Effect.fnUntraced(
  function* (reservation: Reservation, answer: Deferred.Deferred<boolean>) {
    const start = yield* Clock.currentTimeMillis;
    const granted = yield* Effect.raceFirst(
      Effect.interruptible(answer),
      Effect.interruptible(Effect.as(Effect.sleep(MAX_WAIT_MILLIS - reservation.waited), false)),
    );
    reservation.waited += (yield* Clock.currentTimeMillis) - start;
    return granted;
  },
);

/** Like `growTo`, but with no room it fails at once. */
export const reserveNow = (
  reservation: Reservation,
  size: number,
): Effect.Effect<void, UnavailableError> =>
  Effect.suspend(() =>
    reservation.tryReserve(size) ? Effect.void : Effect.flatMap(InFlight, overBudget)
  );

/** Holds `size` bytes for the current request until the scope closes. It waits as `growTo` does. */
export const reserve = (size: number): Effect.Effect<void, UnavailableError, Scope.Scope> =>
  Effect.flatMap(scopedReservation, (reservation) => growTo(reservation, size));

export const overBudget = ({ limit, isShared }: MemoryBudget): UnavailableError =>
  new UnavailableError({
    code: "overloaded",
    message: `Sluice has no room for this ${isShared() ? "in your share of" : "among"} the ` +
      `${formatSize(limit)} of bodies and messages that it holds at once (limits.inFlight).`,
  });

/** Matches a character beyond Latin-1, in UTF-8 or escaped. V8 then uses two bytes a character. */
const TWO_BYTE_CHARACTER = /[\xc4-\xff]|\\u(?!00)/;

/** Estimates the memory that a JSON message will take once parsed, and reserves it as it arrives. */
interface MessageMeter {
  /** Returns false if the message no longer fits in the budget with these bytes added. */
  readonly add: (bytes: Uint8Array) => boolean;
  /** Starts the count for the next message, and leaves the reservation as it is. */
  readonly reset: () => void;
}

export const messageMeter = (reservation: Pick<Reservation, "tryReserve">): MessageMeter => {
  const countValues = valueCounter();
  let size = 0;
  let values = 0;
  let isTwoByte = false;
  return {
    add: (bytes) => {
      size += bytes.length;
      const text = asBuffer(bytes).toString("latin1");
      values += countValues(text);
      isTwoByte ||= (!isAscii(bytes) || text.includes("\\u")) && TWO_BYTE_CHARACTER.test(text);
      const estimate = Math.max(isTwoByte ? size * 2 : size, values * VALUE_SIZE);
      return estimate <= SMALL_MESSAGE || reservation.tryReserve(estimate);
    },
    reset: () => {
      size = 0;
      values = 0;
      isTwoByte = false;
    },
  };
};

/** Meters one chunk of server-sent events, and returns an error if the budget is full. */
export type EventMeter = (bytes: Uint8Array) => UnavailableError | undefined;

/** Once earlier chunks held this much of an event, its last chunk is metered however small. */
const LONG_EVENT = 4096;

/**
 * Makes meters for one response's upstream bodies. The largest event stays reserved until the scope
 * closes, because its content is by then part of the output.
 */
export const eventMeters: Effect.Effect<() => EventMeter, never, Scope.Scope> = Effect.zipWith(
  InFlight,
  scopedReservation,
  (budget, reservation) => () => {
    let meter: MessageMeter | undefined;
    let unfinished = 0;
    const fits = (bytes: Uint8Array) => (meter ??= messageMeter(reservation)).add(bytes);
    return (bytes) => {
      const end = endOfLastEvent(bytes);
      if (end > 0) {
        // Most chunks hold only small events, which need no scanning.
        const isSmall = unfinished < LONG_EVENT && end <= SMALL_MESSAGE;
        if (!isSmall && !fits(bytes.subarray(0, end))) return overBudget(budget);
        meter = undefined;
        unfinished = 0;
      }
      unfinished += bytes.length - end;
      return end === bytes.length || fits(bytes.subarray(end)) ? undefined : overBudget(budget);
    };
  },
);

const LINE_FEED = 0x0a;
const CARRIAGE_RETURN = 0x0d;

/** Returns the offset after the last blank line, which ends a server-sent event, or 0 if none. */
export const endOfLastEvent = (bytes: Uint8Array): number => {
  for (let at = bytes.length - 2; at >= 0; at--) {
    if (bytes[at] !== LINE_FEED) at = bytes.lastIndexOf(LINE_FEED, at);
    if (at === -1) break;
    if (bytes[at + 1] === LINE_FEED || bytes[at + 1] === CARRIAGE_RETURN) return at + 2;
  }
  return 0;
};
