// Every Stream operator adds a channel that each delta must pass through. The stages made here call
// the next stage directly instead, so a run of them costs one channel. Each is still an ordinary
// Stream, so any operator can go between two of them.
import { Cause, Channel, Chunk, Effect, Either, Mailbox, Stream } from "effect";

/** A channel that writes batches of events. */
export type Output<A, E = never, R = never, Done = unknown> = Channel.Channel<
  Chunk.Chunk<A>,
  unknown,
  E,
  unknown,
  Done,
  unknown,
  R
>;

/** All that comes after a stage, as a function of one batch of its events. */
export type Next<A, B, E = never, R = never> = (batch: ReadonlyArray<A>) => Output<B, E, R>;

type Feed<A, E, R> = <B, E2, R2>(next: Next<A, B, E2, R2>) => Output<B, E | E2, R | R2>;

const FEED = Symbol("feed");

export const write = <A>(batch: ReadonlyArray<A>): Output<A> =>
  batch.length === 0 ? Channel.void : Channel.write(Chunk.unsafeFromArray(batch));

/** A stream of what `run` passes to `next`. `run` is called anew for each run of the stream. */
export const fusable = <A, E, R>(run: Feed<A, E, R>): Stream.Stream<A, E, R> => {
  const lazily: Feed<A, E, R> = (next) => Channel.suspend(() => run(next));
  return Object.assign(Stream.fromChannel(lazily(write)), { [FEED]: lazily });
};

/** Passes each batch of any stream to `next`. */
export const feed = <A, E, R, B, E2, R2>(
  events: Stream.Stream<A, E, R> & { readonly [FEED]?: Feed<A, E, R> },
  next: Next<A, B, E2, R2>,
): Output<B, E | E2, R | R2> => {
  if (events[FEED]) return events[FEED](next);
  const read: Channel.Channel<Chunk.Chunk<B>, Chunk.Chunk<A>, E | E2, E, unknown, unknown, R2> =
    Channel.readWithCause({
      onInput: (chunk: Chunk.Chunk<A>) =>
        Channel.flatMap(next(Chunk.toReadonlyArray(chunk)), again),
      onFailure: Channel.failCause,
      onDone: () => Channel.void,
    });
  const again = () => read;
  return Channel.pipeTo(Stream.toChannel(events), read);
};

/** Reads one event and adds to `out` the events that it leads to. It must not throw. */
export type Step<In, Out> = (event: In, out: Array<Out>) => void;

/** Makes a stage from a step function, so that a delta costs it only a function call. */
export const lift =
  <In, Out>(makeStep: () => Step<In, Out>) =>
  <E, R>(events: Stream.Stream<In, E, R>): Stream.Stream<Out, E, R> =>
    fusable((next) => feed(events, stepThrough(makeStep(), next)));

const stepThrough = <In, Out, B, E, R>(
  step: Step<In, Out>,
  next: Next<Out, B, E, R>,
): Next<In, B, E, R> =>
(batch) => {
  const out: Array<Out> = [];
  for (const event of batch) step(event, out);
  return next(out);
};

interface StepWithEnd<In, Out, E = never, R = never> {
  readonly step: Step<In, Out>;
  /** The events that follow, once the input has ended without an error. */
  readonly end: () => ReadonlyArray<Out> | Stream.Stream<Out, E, R>;
}

/** Like `lift`, for a stage that has more to send after its input. */
export const liftWithEnd =
  <In, Out, E2 = never, R2 = never>(make: () => StepWithEnd<In, Out, E2, R2>) =>
  <E, R>(events: Stream.Stream<In, E, R>): Stream.Stream<Out, E | E2, R | R2> =>
    fusable((next) => {
      const { step, end } = make();
      return Channel.flatMap(feed(events, stepThrough(step, next)), () => {
        const rest = end();
        return isBatch(rest) ? next(rest) : feed(rest, next);
      });
    });

const isBatch = <A>(value: ReadonlyArray<A> | object): value is ReadonlyArray<A> =>
  Array.isArray(value);

/** Streams what a producer puts in its mailbox. `stop` runs when the reader is done or leaves. */
export const fromProducer = <A, E, R>(
  start: Effect.Effect<{ mailbox: Mailbox.Mailbox<A, E>; stop: Effect.Effect<unknown> }, never, R>,
): Stream.Stream<A, E, R> =>
  fusable(<B, E2, R2>(next: Next<A, B, E2, R2>) =>
    Channel.flatMap(Channel.fromEffect(start), ({ mailbox, stop }) => {
      const relay: Output<B, E | E2, R2> = Channel.flatMap(
        Channel.fromEffect(mailbox.takeAll),
        ([chunk, isDone]) =>
          Channel.zipRight(next(Chunk.toReadonlyArray(chunk)), isDone ? Channel.void : relay),
      );
      return Channel.ensuring(relay, stop);
    })
  );

export interface FinalStage<In, Out, E> {
  /** Reads a batch. The first batch is empty. It returns an Effect only when it has to wait. */
  readonly read: (
    batch: ReadonlyArray<In>,
  ) => ReadonlyArray<Out> | Effect.Effect<ReadonlyArray<Out>, E>;
  /** Gives the last events, however the input has ended. `cause` is why it or `read` failed. */
  readonly end: (cause: Cause.Cause<E> | undefined) => Effect.Effect<ReadonlyArray<Out>, E>;
  /** Runs last, also when the reader leaves early. */
  readonly finalizer: Effect.Effect<void>;
}

/** Makes the last of a run of stages, which can turn a failure of the others into events. */
export const liftFinal =
  <In, Out, E, R2>(make: Effect.Effect<FinalStage<In, Out, E>, never, R2>) =>
  <R>(events: Stream.Stream<In, E, R>): Stream.Stream<Out, E, R | R2> =>
    Stream.fromChannel(Channel.flatMap(Channel.fromEffect(make), ({ read, end, finalizer }) => {
      const send: Next<In, Out, E> = (batch) => {
        const out = read(batch);
        return isBatch(out) ? write(out) : Channel.flatMap(Channel.fromEffect(out), write);
      };
      return send([]).pipe(
        Channel.zipRight(feed(events, send)),
        // The cause becomes the done value, so that `end` runs once and outside the catch.
        Channel.map(() => undefined),
        Channel.catchAllCause(Channel.succeed),
        Channel.mapEffect(end),
        Channel.flatMap(write),
        Channel.ensuring(finalizer),
      );
    }));

interface SlowEvents<In, Slow extends In, Out, E, R> {
  readonly isSlow: (event: In) => event is Slow;
  /** Whether an event means that a slow one is to come. */
  readonly announces: (event: In) => boolean;
  readonly run: (event: Slow) => Effect.Effect<Out, E, R>;
}

/**
 * Maps the slow events concurrently and in any order, and passes on the others. Concurrency costs
 * hundreds of microseconds an event, so it starts only at the first slow event, and only if more
 * than one is expected.
 */
export const mapSlowEvents = <In, Slow extends In, Mapped, E2, R2>(
  { isSlow, announces, run }: SlowEvents<In, Slow, Mapped, E2, R2>,
) =>
<E, R>(
  events: Stream.Stream<In, E, R>,
): Stream.Stream<Exclude<In, Slow> | Mapped, E | E2, R | R2> =>
  fusable(<B, E3, R3>(next: Next<Exclude<In, Slow> | Mapped, B, E3, R3>) => {
    type Input = Chunk.Chunk<In>;
    type Failure = E | E2 | E3;
    type Reader = Channel.Channel<Chunk.Chunk<B>, Input, Failure, E, unknown, unknown, R2 | R3>;
    const isFast = (event: In): event is Exclude<In, Slow> => !isSlow(event);
    const map = (event: In): Effect.Effect<Exclude<In, Slow> | Mapped, E2, R2> =>
      isFast(event) ? Effect.succeed(event) : run(event as Slow);
    let announced = 0;

    const inOrder = (batch: ReadonlyArray<In>): Reader =>
      batch.reduceRight<Reader>(
        (rest, event) =>
          Channel.flatMap(
            Channel.fromEffect(map(event)),
            (mapped) => Channel.zipRight(next([mapped]), rest),
          ),
        read,
      );

    const concurrently = (chunk: Input): Reader => {
      const [before, rest] = Chunk.splitWhere(chunk, isSlow);
      const remaining = Channel.zipRight(
        Channel.write(rest),
        Channel.identity<Input, E, unknown>(),
      );
      // A Stream has no input type, but this one reads from the pipe that it runs in.
      const mapped = Stream.fromChannel(remaining as Channel.Channel<Input, unknown, E>).pipe(
        Stream.mapEffect(map, { concurrency: "unbounded", unordered: true }),
      );
      return Channel.zipRight(next([...before].filter(isFast)), feed(mapped, next));
    };

    const read: Reader = Channel.readWithCause({
      onInput: (chunk: Input) => {
        const batch = Chunk.toReadonlyArray(chunk);
        for (const event of batch) if (announces(event)) announced++;
        if (batch.every(isFast)) return Channel.flatMap(next(batch), again);
        return announced === 1 ? inOrder(batch) : concurrently(chunk);
      },
      onFailure: Channel.failCause,
      onDone: () => Channel.void,
    });
    const again = () => read;
    return Channel.pipeTo(Stream.toChannel(events), read);
  });

/** Like `Stream.runForEachChunk`, without its extra fiber and channels. No batch is empty. */
export const batchesOf =
  <A, E, R>(events: Stream.Stream<A, E, R>) =>
  (f: (batch: ReadonlyArray<A>) => Effect.Effect<void>): Effect.Effect<void, E, R> =>
    Effect.scopedWith((scope) =>
      Effect.flatMap(Channel.toPullIn(Stream.toChannel(events), scope), (pull) => {
        const read: Effect.Effect<void, E, R> = Effect.flatMap(pull, (pulled) => {
          if (Either.isLeft(pulled)) return Effect.void;
          if (Chunk.isEmpty(pulled.right)) return read;
          return Effect.flatMap(f(Chunk.toReadonlyArray(pulled.right)), again);
        });
        const again = () => read;
        return read;
      })
    );
