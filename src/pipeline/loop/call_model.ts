import { Effect, ExecutionStrategy, Exit, identity, Scope, Stream } from "effect";
import { forUpstream, type ModelContext } from "../../domain/conversation/context.ts";
import type { GatewayError } from "../../domain/errors.ts";
import { routingKeyOf } from "../../domain/ids.ts";
import type { ModelRequest, Prompt } from "../../domain/protocols/protocol.ts";
import { toTranscript } from "../../domain/protocols/transcript.ts";
import type { SentRequests } from "../../domain/protocols/upstream_log.ts";
import { withServerNotes } from "../../domain/tools/server_notes.ts";
import { ImageBudget } from "../../services/media/images/image_budget.ts";
import type { CallOptions } from "../../services/upstream/call_model.ts";
import { Upstream } from "../../services/upstream/upstream.ts";
import { loadAndFitImages } from "../fit_context/images.ts";
import { hasLostMedia, withoutLostMedia } from "../fit_context/placeholders.ts";
import type { Job } from "../job.ts";

export type UpstreamBody = Stream.Stream<Uint8Array, GatewayError>;

/**
 * Starts a model call. Its scope closes once the body is read, so it is not held while tools run.
 * With `patient`, a busy upstream is retried, unless it has a fallback.
 */
export const callModel = Effect.fnUntraced(function* (
  job: Job,
  { serverNotes, ...request }: ModelRequest,
  patient: boolean,
  log?: SentRequests,
): Effect.fn.Return<UpstreamBody, GatewayError, Upstream | ImageBudget> {
  const upstream = yield* Upstream;
  const images = yield* ImageBudget;
  const { media, halt } = job;
  const scope = yield* Scope.fork(job.scope, ExecutionStrategy.sequential);
  const options: CallOptions = {
    halt,
    patient: patient && job.route.fallbacks === undefined,
    tenant: job.tenant,
    onAdapted: job.workarounds.add,
    routingKey: routingKeyOf(job.idStem),
    media: media.base64Writer,
    texts: job.texts,
    fitImages: (context, limits) =>
      loadAndFitImages(media, context, limits).pipe(
        Effect.provideService(ImageBudget, images),
        // The call is given no way to fail here, but it does fail once its response is stopped.
        Effect.catchAll((error) => Effect.as(halt.stop(error), context)),
      ),
  };
  const send = (context: ModelContext): ReturnType<typeof upstream.call> =>
    Effect.catchTag(
      upstream.call(job.route, { ...request, context }, {
        ...options,
        observer: log?.startCall(job.route, () => asGiven({ ...request, context })),
      }),
      "StoreError",
      // A response goes on when the history that it has read is deleted.
      (error) => hasLostMedia(media, context) ? send(withoutLostMedia(media, context)) : error,
    );
  // The notes are in no stored context, and an embedder's upstream knows of nothing but the context.
  const context = serverNotes ? withServerNotes(request.context, serverNotes) : request.context;
  const body = yield* send(forUpstream(context, job.route.upstream)).pipe(
    Scope.extend(scope),
    // The response may go on, and a replica's load must not count the call until it ends.
    Effect.onError((cause) => Scope.close(scope, Exit.failCause(cause))),
  );
  return Stream.ensuringWith(body, (exit) => Scope.close(scope, exit));
});

const asGiven = ({ context, functions, hostedTools }: ModelRequest): Prompt => ({
  transcript: toTranscript(context),
  tools: [...functions.map(({ name }) => ({ name })), ...hostedTools],
  resultParts: identity,
});
