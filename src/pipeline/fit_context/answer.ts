import { Chunk, Effect, Either, Stream } from "effect";
import { textOf } from "../../domain/conversation/context.ts";
import type { GatewayError, UpstreamError } from "../../domain/errors.ts";
import { brokenUpstream } from "../../domain/protocols/errors.ts";
import type { ModelRequest } from "../../domain/protocols/request.ts";
import { NO_USAGE, type Usage } from "../../domain/responses/usage.ts";
import type { ImageBudget } from "../../services/media/images/image_budget.ts";
import type { Upstream } from "../../services/upstream/upstream.ts";
import { callModel } from "../loop/call_model.ts";
import type { Round } from "../round.ts";
import { parse } from "../stages/parse.ts";

const NO_TEXT = brokenUpstream("The model called a tool or wrote nothing.", "empty_response");

export interface Answer {
  readonly text: Either.Either<string, UpstreamError>;
  readonly usage: Usage;
}

/** Asks the model something on the gateway's own account. Its failure is only an outcome. */
export const askForText = Effect.fnUntraced(function* (
  round: Round,
  request: ModelRequest,
): Effect.fn.Return<Answer, GatewayError, Upstream | ImageBudget> {
  const events = yield* Stream.unwrap(callModel(round.job, request, true)).pipe(
    parse({ ...round, outputLimit: request.maxOutputTokens }),
    Stream.filter((event) => event._tag !== "Delta"),
    Stream.runCollect,
    Effect.map(Chunk.toReadonlyArray),
  );
  const end = events.find((event) => event._tag === "End");
  const usage = end?.usage ?? NO_USAGE;
  if (end?.outcome._tag === "Failed") {
    const { error } = end.outcome;
    if (error._tag !== "UpstreamError") return yield* Effect.fail(error);
    return { text: Either.left(error), usage };
  }
  const items = events.flatMap((event) => event._tag === "Close" ? [event.item] : []);
  const text = items.flatMap((item) => item._tag === "Message" ? textOf(item.parts, "") : [])
    .join("\n").trim();
  // What a model says before a call is about the call.
  const isAnswer = text !== "" && items.every(({ _tag }) => _tag !== "Call");
  return { text: isAnswer ? Either.right(text) : Either.left(NO_TEXT), usage };
});
