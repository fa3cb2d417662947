import { Context, Effect, Exit, FiberRef, HashMap, Option, type Tracer } from "effect";

export type Attributes = Readonly<Record<string, string | number | undefined>>;

/** Marks Sluice's own spans. They hold no text from a user or a model, so are safe to export. */
class OwnSpan extends Context.Tag("sluice/OwnSpan")<OwnSpan, true>() {}

const OWN_SPAN = Context.make(OwnSpan, true);
const OWN_SPAN_OPTIONS = { context: OWN_SPAN, captureStackTrace: false };

export const isOwnSpan = (context: Context.Context<never>): boolean =>
  Option.isSome(Context.getOption(context, OwnSpan));

/** A span that is ended by hand. Its methods are synchronous, so step functions can call them. */
export interface TimedSpan {
  readonly span: Tracer.Span;
  /** Returns the seconds since the span started. */
  readonly elapsed: () => number;
  /** Returns the span's duration in seconds. `error` is a short code, never a message. */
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
    setAttributes(span, attributes);
    return {
      span,
      elapsed: () => secondsTo(clock.unsafeCurrentTimeNanos()),
      end: (endAttributes, error) => {
        const now = clock.unsafeCurrentTimeNanos();
        setAttributes(span, { ...endAttributes, "error.type": error });
        span.end(now, error === undefined ? Exit.void : Exit.fail(error));
        return secondsTo(now);
      },
      child: (name, attributes, kind = "internal") => {
        const now = clock.unsafeCurrentTimeNanos();
        // With tracing off, the span records nothing, so it can serve as its own child.
        const child = isTraced
          ? tracer.span(name, Option.some(span), OWN_SPAN, [], now, kind)
          : span;
        HashMap.forEach(annotations, (value, key) => child.attribute(key, value));
        return timed(child, attributes, now);
      },
    };
  };
  const span = yield* Effect.makeSpan(name, { ...options, ...OWN_SPAN_OPTIONS });
  return timed(span, attributes, clock.unsafeCurrentTimeNanos());
});

const setAttributes = (span: Tracer.Span, attributes: Attributes) => {
  for (const [key, value] of Object.entries(attributes)) {
    if (value !== undefined) span.attribute(key, value);
  }
};
