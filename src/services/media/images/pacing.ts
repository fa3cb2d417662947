import { Effect } from "effect";
import type { Sliced } from "../../../domain/media/image_format.ts";
import { yieldToEventLoop } from "../../fibers.ts";

/** Runs sliced work, letting the event loop turn between slices. */
export const paced = Effect.fnUntraced(function* <A>(start: () => Sliced<A>): Effect.fn.Return<A> {
  const work = start();
  for (;;) {
    const step = work.next();
    if (step.done) return step.value;
    yield* yieldToEventLoop;
  }
});
