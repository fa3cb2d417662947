import { Clock, Context, Effect, Exit, Option, type Tracer } from "effect";

export type Attributes = Readonly<Record<string, string | number | undefined>>;

/** Marks a span as Sluice's own, and so as holding nothing that a user or a model wrote. */
class Own extends Context.Tag("sluice/OwnSpan")<Own, true>() {}

const OWN = Context.make(Own, true);

export const isOwnSpan = (context: Context.Context<never>): boolean =>
  Option.isSome(Context.getOption(context, Own));

/** A span that is ended by hand. */
export interface Timed {
  readonly span: Tracer.Span;
  /** The seconds since it began. */
  readonly elapsed: Effect.Effect<number>;
  /** Gives the seconds that it took. `error` is a short code, never a message. */
  readonly end: (attributes?: Attributes, error?: string) => Effect.Effect<number>;
}

export const startSpan = (
  name: string,
  attributes: Attributes,
  options: Pick<Tracer.SpanOptions, "kind" | "parent"> = {},
): Effect.Effect<Timed> =>
  Effect.gen(function* () {
    const start = yield* Clock.currentTimeNanos;
    const span = yield* Effect.makeSpan(name, {
      ...options,
      context: OWN,
      captureStackTrace: false,
    });
    const set = (all: Attributes) => {
      for (const [key, value] of Object.entries(all)) {
        if (value !== undefined) span.attribute(key, value);
      }
    };
    const secondsTo = (now: bigint) => Number(now - start) / 1e9;
    set(attributes);
    return {
      span,
      elapsed: Effect.map(Clock.currentTimeNanos, secondsTo),
      end: (last, error) =>
        Effect.map(Clock.currentTimeNanos, (now) => {
          set({ ...last, "error.type": error });
          span.end(now, error === undefined ? Exit.void : Exit.fail(error));
          return secondsTo(now);
        }),
    };
  });
