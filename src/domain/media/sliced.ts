/** How many bytes to work through between turns of the event loop. */
export const SLICE = 256 * 1024;

/** Synchronous work that yields after every slice or so. */
export type Sliced<A> = Generator<void, A, void>;

/** Does sliced work without a pause. */
export const runSliced = <A>(work: Sliced<A>): A => {
  for (;;) {
    const step = work.next();
    if (step.done) return step.value;
  }
};
