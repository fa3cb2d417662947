import { Either, type Utils } from "effect";

/** The return type of a generator that `eitherFn` turns into a function. */
export type EitherGen<A, E> = Generator<Utils.YieldWrap<Either.Either<unknown, E>>, A, never>;

/**
 * Like `Effect.fnUntraced`, for `Either`. With `Either.gen` inside a function, V8 would make a new
 * class of generator on each call, which keeps all of the request in memory until a full collection.
 */
export const eitherFn = <Args extends ReadonlyArray<unknown>, A, E>(
  body: (...args: Args) => EitherGen<A, E>,
): (...args: Args) => Either.Either<A, E> =>
(...args) => Either.gen(() => body(...args));
