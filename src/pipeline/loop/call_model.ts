import { Effect, ExecutionStrategy, Scope, Stream } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import type { ModelRequest } from "../../domain/protocols/protocol.ts";
import { ImageBudget } from "../../services/media/images/image_budget.ts";
import { Upstream } from "../../services/upstream/upstream.ts";
import { fitImages } from "../fit_context/images.ts";
import type { Job } from "../job.ts";

export type UpstreamBody = Stream.Stream<Uint8Array, GatewayError>;

/**
 * Starts a model call. Its scope closes once the body is read, so it is not held while tools run.
 * With `patient`, a busy upstream is retried.
 */
export const callModel = Effect.fnUntraced(function* (
  job: Job,
  request: ModelRequest,
  patient: boolean,
): Effect.fn.Return<UpstreamBody, GatewayError, Upstream | ImageBudget> {
  const upstream = yield* Upstream;
  const images = yield* ImageBudget;
  const scope = yield* Scope.fork(job.scope, ExecutionStrategy.sequential);
  const body = yield* upstream.call(job.route, request, {
    halt: job.halt,
    patient,
    tenant: job.tenant,
    onAdapted: job.workarounds.add,
    fitImages: (context, limits) =>
      Effect.provideService(fitImages(context, limits), ImageBudget, images),
  }).pipe(Scope.extend(scope));
  return Stream.ensuringWith(body, (exit) => Scope.close(scope, exit));
});
