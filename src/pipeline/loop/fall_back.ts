// Moves a running response to its upstream's fallback, which serves all of its remaining rounds.
import { Effect, Scope } from "effect";
import { type ModelContext, replaceParts } from "../../domain/conversation/context.ts";
import { asText } from "../../domain/conversation/documents.ts";
import { describeForLog, type GatewayError, type UpstreamError } from "../../domain/errors.ts";
import { isModelOutputError } from "../../domain/protocols/refusals/model_output.ts";
import { quote } from "../../domain/text.ts";
import type { ImageBudget } from "../../services/media/images/image_budget.ts";
import type { MediaSpool } from "../../services/media/spool/media_spool.ts";
import type { Store } from "../../services/store/store.ts";
import { Upstream } from "../../services/upstream/upstream.ts";
import type { RoundState } from "../events.ts";
import { loadAndFitImages } from "../fit_context/images.ts";
import { withRecentCuts } from "../fit_context/recent_cuts.ts";
import { type Job, type PreparedRequest, restartJob } from "../job.ts";

/** Whether a call that failed before any output is for the fallback. A refused request is not. */
export const needsFallback = ({ route }: PreparedRequest, error: UpstreamError): boolean =>
  route.fallbacks !== undefined && (error.status >= 500 || [408, 429].includes(error.status)) &&
  error.overflow === undefined && !isModelOutputError(error);

/**
 * Prepares the request again, since what was cut, left out or sent whole for one model is not right
 * for another. What the rounds so far have added follows it, so no tool runs again.
 */
export const fallBack = Effect.fnUntraced(function* (
  failed: Job,
  state: RoundState,
  outage: UpstreamError,
): Effect.fn.Return<
  { readonly job: Job; readonly state: RoundState },
  GatewayError,
  Upstream | ImageBudget | MediaSpool | Store
> {
  const { fallBack } = yield* Upstream;
  const route = fallBack && (yield* fallBack(failed));
  if (route === undefined || failed.prepareFor === undefined) return yield* outage;
  yield* Effect.logInfo(
    `Response ${failed.id} falls back from upstream ${quote(failed.route.upstream)} to ` +
      `${quote(route.upstream)}. ${describeForLog(outage)}`,
  );
  const job = yield* failed.prepareFor(route).pipe(
    Effect.flatMap((prepared) => restartJob(failed, prepared)),
    Scope.extend(failed.scope),
    // The request is right for the upstream that it named, and may succeed there later.
    Effect.catchTag(
      "RequestError",
      (error) =>
        Effect.zipRight(
          Effect.logWarning(`The fallback cannot serve it. ${describeForLog(error)}`),
          outage,
        ),
    ),
  );
  const joined = [...yield* withRecentCuts(job), ...withFilesAsText(state.added ?? [])];
  const context = yield* loadAndFitImages(job.media, joined, route.images);
  return { job, state: { ...state, context } };
});

/** A tool's file was sent whole only because the first upstream takes its kind. */
const withFilesAsText = (entries: ModelContext): ModelContext =>
  replaceParts(entries, (part) => part._tag === "File" ? asText(part) : undefined);
