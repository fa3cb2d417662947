import { Effect, Either, Ref } from "effect";
import { headTokens } from "../../domain/conversation/tokens.ts";
import { type GatewayError, isOverflow, type UpstreamError } from "../../domain/errors.ts";
import type { ModelRequest } from "../../domain/protocols/request.ts";
import { addUsage, NO_USAGE, type Usage } from "../../domain/responses/usage.ts";
import type { ImageBudget } from "../../services/media/images/image_budget.ts";
import { CONNECTION_FAILED } from "../../services/upstream/transport.ts";
import { type Gauge, Upstream } from "../../services/upstream/upstream.ts";
import type { Round } from "../round.ts";
import { answerTo } from "./answer.ts";
import { outputWithin, promptOf } from "./window.ts";

/** Beside the summary itself, for a model that reasons first. */
const THINKING = 4096;

/** What the calls for a summary have cost, and have shown of the window. */
export interface Tally {
  readonly usage: Usage;
  readonly gauge: Gauge;
}

/** Makes the model calls for one summary. */
export interface Scribe {
  /** The estimated tokens that the window has left after a request. */
  readonly roomAfter: (request: ModelRequest) => Effect.Effect<number>;
  /** Gives the model's text, cut to `size` tokens, or why there is none. */
  readonly write: (
    request: ModelRequest,
    size: number,
  ) => Effect.Effect<Either.Either<string, UpstreamError>, GatewayError, Upstream | ImageBudget>;
  readonly tally: Effect.Effect<Tally>;
}

export const makeScribe = (round: Round, first: Gauge): Effect.Effect<Scribe> =>
  Effect.map(Ref.make<Tally>({ gauge: first, usage: NO_USAGE }), (tally) => ({
    tally,
    roomAfter: (request) =>
      Effect.map(
        tally,
        ({ gauge: { window = Infinity, scale } }) =>
          Math.floor(window / scale) - promptOf(request).estimate,
      ),
    write: Effect.fnUntraced(function* (request, size) {
      const { job, state } = round;
      const { gauge, usage } = yield* tally;
      const prompt = promptOf(request);
      const limit = outputWithin(Math.ceil(size * gauge.scale) + THINKING, prompt, gauge);
      const answer = yield* answerTo(round, { ...request, maxOutputTokens: limit });
      const spent = addUsage(usage, answer.usage);
      yield* Ref.set(tally, { gauge, usage: spent });
      if (Either.isRight(answer.text)) return Either.right(headTokens(answer.text.right, size));

      const error = answer.text.left;
      // Until a tool has run, the client can send its request again and lose nothing.
      const mayFail = job.onlyCompacts || state.roundsDone === 0;
      if (mayFail && isOutOfReach(error)) return yield* error;
      if (isOverflow(error)) {
        const smaller = yield* (yield* Upstream).overflowed(job, prompt, limit, error);
        yield* Ref.set(tally, { gauge: smaller, usage: spent });
      } else yield* Effect.logWarning(`The model wrote no summary (${error.code}).`);
      return answer.text;
    }),
  }));

/** The model was never asked, so a history must not be dropped for its failure. */
const isOutOfReach = ({ code, status }: UpstreamError) =>
  code === CONNECTION_FAILED || [401, 403, 404, 429, 503].includes(status);
