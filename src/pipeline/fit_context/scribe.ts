import { Effect, Either, Ref } from "effect";
import { headTokens } from "../../domain/conversation/tokens.ts";
import { type GatewayError, isOverflow, type UpstreamError } from "../../domain/errors.ts";
import type { ModelRequest } from "../../domain/protocols/request.ts";
import { addUsage, NO_USAGE, type Usage } from "../../domain/responses/usage.ts";
import type { ImageBudget } from "../../services/media/images/image_budget.ts";
import { CONNECTION_FAILED } from "../../services/upstream/transport.ts";
import { type ContextWindow, Upstream } from "../../services/upstream/upstream.ts";
import type { Round } from "../round.ts";
import { askForText } from "./answer.ts";
import { outputWithin, promptSize } from "./window.ts";

/** Beside the summary itself, for a model that reasons first. */
const THINKING = 4096;

/** What the calls for a summary have cost, and have shown of the window. */
export interface SummaryCost {
  readonly usage: Usage;
  readonly window: ContextWindow;
}

/** Makes the model calls for one summary. */
export interface SummaryWriter {
  /** The estimated tokens that the window has left after a request. */
  readonly roomAfter: (request: ModelRequest) => Effect.Effect<number>;
  /** Gives the model's text, cut to `size` tokens, or why there is none. */
  readonly write: (
    request: ModelRequest,
    size: number,
  ) => Effect.Effect<Either.Either<string, UpstreamError>, GatewayError, Upstream | ImageBudget>;
  readonly cost: Effect.Effect<SummaryCost>;
}

export const makeSummaryWriter = (
  round: Round,
  first: ContextWindow,
): Effect.Effect<SummaryWriter> =>
  Effect.map(Ref.make<SummaryCost>({ window: first, usage: NO_USAGE }), (cost) => ({
    cost,
    roomAfter: (request) =>
      Effect.map(
        cost,
        ({ window: { window = Infinity, scale } }) =>
          Math.floor(window / scale) - promptSize(request).estimate,
      ),
    write: Effect.fnUntraced(function* (request, size) {
      const { job, state } = round;
      const { window, usage } = yield* cost;
      const prompt = promptSize(request);
      const limit = outputWithin(Math.ceil(size * window.scale) + THINKING, prompt, window);
      const answer = yield* askForText(round, { ...request, maxOutputTokens: limit });
      const spent = addUsage(usage, answer.usage);
      yield* Ref.set(cost, { window, usage: spent });
      if (Either.isRight(answer.text)) return Either.right(headTokens(answer.text.right, size));

      const error = answer.text.left;
      // Until a tool has run, the client can send its request again and lose nothing.
      const mayFail = job.onlyCompacts || state.roundsDone === 0;
      if (mayFail && isOutOfReach(error)) return yield* error;
      if (isOverflow(error)) {
        const smaller = yield* (yield* Upstream).overflowed(job, prompt, limit, error);
        yield* Ref.set(cost, { window: smaller, usage: spent });
      } else yield* Effect.logWarning(`The model wrote no summary (${error.code}).`);
      return answer.text;
    }),
  }));

/** The model was never asked, so a history must not be dropped for its failure. */
const isOutOfReach = ({ code, status }: UpstreamError) =>
  code === CONNECTION_FAILED || [401, 403, 404, 429, 503].includes(status);
