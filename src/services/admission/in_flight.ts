import { Clock, Context, Deferred, Effect, Layer, Scope } from "effect";
import { DEFAULT_TENANT } from "../../domain/caller.ts";
import { hasManyTenants } from "../../domain/config/tenants.ts";
import { UnavailableError } from "../../domain/errors.ts";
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
