import { Channel, Chunk, Effect, Stream } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import { interpret } from "../../domain/tools/builtins/use.ts";
import type { ImageBudget } from "../../services/media/images/image_budget.ts";
import type { MediaSpool } from "../../services/media/spool/media_spool.ts";
import type { BudgetedEvent, ExecutedEvent, Returned } from "../events.ts";
import { feed, fusable, type Next } from "../fusion.ts";
import type { Job } from "../job.ts";
import { untilHalted } from "../loop/hold.ts";
import type { Round } from "../round.ts";
import { storeResult } from "./store_result.ts";

type Services = ImageBudget | MediaSpool;
type Events = Chunk.Chunk<ExecutedEvent>;

/** Fits the images of each result for the model, and moves its media to the spool. */
export const budget = ({ job }: Round) =>
<E, R>(
  events: Stream.Stream<ExecutedEvent, E, R>,
): Stream.Stream<BudgetedEvent, E | GatewayError, R | Services> =>
  fusable(<B, E2, R2>(next: Next<BudgetedEvent, B, E2, R2>) => {
    type Reading = Channel.Channel<
      Chunk.Chunk<B>,
      Events,
      E | E2 | GatewayError,
      E,
      unknown,
      unknown,
      R2 | Services
    >;
    let calls = 0;

    const inTurn = (batch: ReadonlyArray<ExecutedEvent>): Reading =>
      batch.reduceRight<Reading>(
        (rest, event) =>
          Channel.flatMap(
            Channel.fromEffect(budgetOne(job, event)),
            (budgeted) => Channel.zipRight(next([budgeted]), rest),
          ),
        read,
      );

    // A small result need not wait for a large one. That costs hundreds of microseconds an event,
    // so it starts at the first result, after which no delta comes.
    const atOnce = (chunk: Events): Reading => {
      const [before, rest] = Chunk.splitWhere(chunk, (event) => !passes(event));
      const remaining = Channel.zipRight(
        Channel.write(rest),
        Channel.identity<Events, E, unknown>(),
      );
      // A Stream's type has no input. This one's comes from the pipe that it runs in.
      const budgeted = Stream.fromChannel(remaining as Channel.Channel<Events, unknown, E>).pipe(
        Stream.mapEffect((event) => budgetOne(job, event), {
          concurrency: "unbounded",
          unordered: true,
        }),
      );
      return Channel.zipRight(next([...before].filter(passes)), feed(budgeted, next));
    };

    const read: Reading = Channel.readWithCause({
      onInput: (chunk: Events) => {
        const batch = Chunk.toReadonlyArray(chunk);
        for (const event of batch) if (event._tag === "CallReady") calls++;
        if (batch.every(passes)) return Channel.flatMap(next(batch), again);
        return calls === 1 ? inTurn(batch) : atOnce(chunk);
      },
      onFailure: Channel.failCause,
      onDone: () => Channel.void,
    });
    const again = () => read;
    return Channel.pipeTo(Stream.toChannel(events), read);
  });

const budgetOne = (
  job: Job,
  event: ExecutedEvent,
): Effect.Effect<BudgetedEvent, GatewayError, Services> => {
  if (passes(event)) return Effect.succeed(event);
  const { use, label } = event.tool;
  const { result, found } = use ? interpret(use, event.result) : { result: event.result };
  return Effect.map(
    untilHalted(job, storeResult(job, label, result)),
    (stored) => ({ ...event, _tag: "Budgeted", result: stored, found }),
  );
};

const passes = (event: ExecutedEvent): event is Exclude<ExecutedEvent, Returned> =>
  event._tag !== "Returned";
