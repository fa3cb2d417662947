// A model call that Sluice makes for itself, such as one for a summary. The client never sees it.
import { Cause, Chunk, Effect, Exit, Option, Stream } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import type { ModelEvent } from "../../domain/protocols/events.ts";
import type { ImageBudget } from "../../services/media/images/image_budget.ts";
import type { Upstream } from "../../services/upstream/upstream.ts";
import { type CallEnd, startMeter } from "../call_meter.ts";
import type { Job } from "../job.ts";
import type { callModel } from "../loop/call_model.ts";
import type { Round } from "../round.ts";
import { parse } from "../stages/parse.ts";

type Events = ReadonlyArray<ModelEvent>;

/** Runs a call to its end, and counts its tokens. It gives all events but the deltas. */
export const runOwnCall = (
  round: Round,
  call: ReturnType<typeof callModel>,
  promptTokens: number,
): Effect.Effect<Events, GatewayError, Upstream | ImageBudget> =>
  Effect.suspend(() => {
    const { job } = round;
    const meter = startMeter(job, job.route, promptTokens);
    return Stream.unwrap(call).pipe(
      // With no tools, an answer that quotes the markup of a call stays text.
      parse({ ...round, job: { ...job, stop: [] }, tools: { offered: [], hosted: [] } }),
      Stream.filter((event) => event._tag !== "Delta"),
      Stream.runCollect,
      Effect.map(Chunk.toReadonlyArray),
      Effect.onExit((exit) => Effect.sync(() => meter(endOf(exit, job)))),
    );
  });

const endOf = (exit: Exit.Exit<Events, GatewayError>, { halt }: Job): CallEnd => {
  if (Exit.isFailure(exit)) {
    return { error: Option.getOrUndefined(Cause.failureOption(exit.cause)) ?? halt.error };
  }
  const { usage, outcome } = exit.value.find((event) => event._tag === "End") ?? {};
  return { usage, error: outcome?._tag === "Failed" ? outcome.error : undefined };
};
