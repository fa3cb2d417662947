import { Clock, Context, Effect, Exit, Option, type Tracer } from "effect";

type Attributes = Readonly<Record<string, string | number | undefined>>;

/** Marks a span as Sluice's own, and so as holding nothing that a user or a model wrote. */
class Own extends Context.Tag("sluice/OwnSpan")<Own, true>() {}

const OWN = Context.make(Own, true);

export const isOwnSpan = (context: Context.Context<never>): boolean =>
  Option.isSome(Context.getOption(context, Own));

/** A span that is ended by hand. */
export interface Timed {
  readonly span: Tracer.Span;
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
    set(attributes);
    return {
      span,
      end: (last, error) =>
        Effect.map(Clock.currentTimeNanos, (now) => {
          set({ ...last, "error.type": error });
          span.end(now, error === undefined ? Exit.void : Exit.fail(error));
          return Number(now - start) / 1e9;
        }),
    };
  });
