// Moves a running response to its upstream's fallback, which serves all of its remaining rounds.
import { Effect, Scope } from "effect";
import { type ModelContext, replaceParts } from "../../domain/conversation/context.ts";
import { asText } from "../../domain/conversation/documents.ts";
import {
  codeOf,
  CONTEXT_OVERFLOW,
  describeForLog,
  type GatewayError,
  UpstreamError,
} from "../../domain/errors.ts";
import { isModelOutputError } from "../../domain/protocols/refusals/model_output.ts";
import { quote } from "../../domain/text.ts";
import type { ImageBudget } from "../../services/media/images/image_budget.ts";
import type { MediaSpool } from "../../services/media/spool/media_spool.ts";
import type { Store } from "../../services/store/store.ts";
import { Upstream } from "../../services/upstream/upstream.ts";
import type { RoundState, Shrunk } from "../events.ts";
import { loadAndFitImages } from "../fit_context/images.ts";
import { withRecentCuts } from "../fit_context/recent_cuts.ts";
import { type Job, type PreparedRequest, restartJob } from "../job.ts";

/** Whether an error says that a server is down or busy, and not that a request is refused. */
const isOutage = (error: GatewayError): error is UpstreamError =>
  error._tag === "UpstreamError" && (error.status >= 500 || [408, 429].includes(error.status)) &&
  error.overflow === undefined && !isModelOutputError(error);

/** Whether a call that failed before any output is for the fallback. */
export const needsFallback = (
  { route }: PreparedRequest,
  error: GatewayError,
): error is UpstreamError => route.fallbacks !== undefined && isOutage(error);

/**
 * The requested model may well take what its fallback refuses. So the client is told to try again,
 * and not to change its request or compact its history.
 */
export const errorForClient = ({ route }: PreparedRequest, error: GatewayError): GatewayError => {
  const isTooLong = codeOf(error) === CONTEXT_OVERFLOW;
  const isRefusal = isTooLong || (error._tag === "UpstreamError" && !isOutage(error));
  return route.standIn === undefined || !isRefusal ? error : new UpstreamError({
    status: 503,
    code: "fallback_failed",
    message:
      `The requested model is not available just now, and its fallback ${quote(route.standIn)} ` +
      (isTooLong
        ? "has too little room for the request."
        : `refused the request. ${error.message}`),
  });
};

/** A conversation is not to lose its history for good, because a smaller model stood in for a turn. */
export const limitedToFallback = ({ route }: PreparedRequest, cut: Shrunk): Shrunk =>
  route.standIn !== undefined && cut.contents._tag === "Cut"
    ? { ...cut, contents: { ...cut.contents, onlyFor: route.upstream } }
    : cut;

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
