import { Chunk, Stream } from "effect";

/** Reads one event and adds to `out` the events that it leads to. It must not throw. */
export type Step<In, Out> = (event: In, out: Array<Out>) => void;

/**
 * Makes a stage of a step. A delta then costs a function call, where an effect for each would cost
 * several times that. `makeStep` is called for each run, so a step may keep state.
 */
export const lift =
  <In, Out>(makeStep: () => Step<In, Out>) =>
  <E, R>(events: Stream.Stream<In, E, R>): Stream.Stream<Out, E, R> =>
    Stream.suspend(() => {
      const step = makeStep();
      return Stream.mapChunks(events, (chunk) => {
        const out: Array<Out> = [];
        for (const event of Chunk.toReadonlyArray(chunk)) step(event, out);
        return Chunk.unsafeFromArray(out);
      });
    });
