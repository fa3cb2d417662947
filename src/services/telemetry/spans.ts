import { Context, Effect, Exit, FiberRef, HashMap, Option, type Tracer } from "effect";

export type Attributes = Readonly<Record<string, string | number | undefined>>;

/** Marks a span as Sluice's own, and so as holding nothing that a user or a model wrote. */
class Own extends Context.Tag("sluice/OwnSpan")<Own, true>() {}

const OWN = Context.make(Own, true);

export const isOwnSpan = (context: Context.Context<never>): boolean =>
  Option.isSome(Context.getOption(context, Own));

/** A span that is ended by hand. Its methods are plain, for the steps that deltas pass through. */
export interface TimedSpan {
  readonly span: Tracer.Span;
  /** The seconds since it began. */
  readonly elapsed: () => number;
  /** Gives the seconds that it took. `error` is a short code, never a message. */
  readonly end: (attributes?: Attributes, error?: string) => number;
  readonly child: (name: string, attributes: Attributes, kind?: Tracer.SpanKind) => TimedSpan;
}

export const startSpan = Effect.fnUntraced(function* (
  name: string,
  attributes: Attributes,
  options: Pick<Tracer.SpanOptions, "kind" | "parent"> = {},
): Effect.fn.Return<TimedSpan> {
  const clock = yield* Effect.clock;
  const tracer = yield* Effect.tracer;
  const isTraced = yield* FiberRef.currentTracerEnabled;
  const annotations = yield* Effect.spanAnnotations;

  const timed = (span: Tracer.Span, attributes: Attributes, start: bigint): TimedSpan => {
    const secondsTo = (now: bigint) => Number(now - start) / 1e9;
    setAll(span, attributes);
    return {
      span,
      elapsed: () => secondsTo(clock.unsafeCurrentTimeNanos()),
      end: (last, error) => {
        const now = clock.unsafeCurrentTimeNanos();
        setAll(span, { ...last, "error.type": error });
        span.end(now, error === undefined ? Exit.void : Exit.fail(error));
        return secondsTo(now);
      },
      child: (name, attributes, kind = "internal") => {
        const now = clock.unsafeCurrentTimeNanos();
        // With tracing off, this span records nothing and can stand for its children.
        const child = isTraced ? tracer.span(name, Option.some(span), OWN, [], now, kind) : span;
        HashMap.forEach(annotations, (value, key) => child.attribute(key, value));
        return timed(child, attributes, now);
      },
    };
  };
  const span = yield* Effect.makeSpan(name, {
    ...options,
    context: OWN,
    captureStackTrace: false,
  });
  return timed(span, attributes, clock.unsafeCurrentTimeNanos());
});

const setAll = (span: Tracer.Span, attributes: Attributes) => {
  for (const [key, value] of Object.entries(attributes)) {
    if (value !== undefined) span.attribute(key, value);
  }
};
