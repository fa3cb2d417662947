import { Channel, Chunk, Effect, Stream } from "effect";
import { interpret } from "../../domain/builtins/use.ts";
import type { GatewayError } from "../../domain/errors.ts";
import type { ImageBudget } from "../../services/images/image_budget.ts";
import type { MediaSpool } from "../../services/spool/media_spool.ts";
import type { BudgetedEvent, ExecutedEvent, Returned } from "../events.ts";
import type { Round } from "../round.ts";
import { untilHalted } from "../waiting.ts";
import { storeResult } from "./store_result.ts";

type Events = Chunk.Chunk<ExecutedEvent>;

/** Fits the images of each result for the model, and moves its media to the spool. */
export const budget = ({ job }: Round) =>
<E, R>(
  events: Stream.Stream<ExecutedEvent, E, R>,
): Stream.Stream<BudgetedEvent, E | GatewayError, R | ImageBudget | MediaSpool> => {
  const budgetOne = (event: ExecutedEvent) => {
    if (passes(event)) return Effect.succeed(event);
    const { use, label } = event.tool;
    const { result, found } = use ? interpret(use, event.result) : { result: event.result };
    return Effect.map(
      untilHalted(job, storeResult(job, label, result)),
      (stored): BudgetedEvent => ({ ...event, _tag: "Budgeted", result: stored, found }),
    );
  };

  // Concurrency costs hundreds of microseconds an event, so it starts at the first result. No
  // delta comes after that, and a small result need not wait for a large one.
  const fromFirstResult = (chunk: Events) => {
    const [before, rest] = Chunk.splitWhere(chunk, (event) => !passes(event));
    const remaining = Channel.zipRight(Channel.write(rest), Channel.identity<Events, E, unknown>());
    return Channel.zipRight(
      Channel.write(Chunk.filter(before, passes)),
      // A Stream's type has no input. This one's comes from the pipe that it runs in.
      Stream.fromChannel(remaining as Channel.Channel<Events, unknown, E>).pipe(
        Stream.mapEffect(budgetOne, { concurrency: "unbounded", unordered: true }),
        Stream.toChannel,
      ),
    );
  };

  const read: Channel.Channel<
    Chunk.Chunk<BudgetedEvent>,
    Events,
    E | GatewayError,
    E,
    unknown,
    unknown,
    ImageBudget | MediaSpool
  > = Channel.readWithCause({
    onInput: (chunk: Events) =>
      Chunk.every(chunk, passes)
        ? Channel.zipRight(Channel.write(chunk), read)
        : fromFirstResult(chunk),
    onFailure: Channel.failCause,
    onDone: () => Channel.void,
  });
  return Stream.pipeThroughChannel(events, read);
};

const passes = (event: ExecutedEvent): event is Exclude<ExecutedEvent, Returned> =>
  event._tag !== "Returned";
