// How requests change after a server has refused one, and how long the change is kept.
import { isDeepStrictEqual } from "node:util";
import { Clock, Effect } from "effect";
import {
  type ImagePart,
  type ModelContext,
  note,
  textPart,
} from "../../domain/conversation/context.ts";
import { imagesOf, replaceImages } from "../../domain/conversation/images.ts";
import { type GatewayError, UpstreamError } from "../../domain/errors.ts";
import { digest } from "../../domain/ids.ts";
import type { RequestImageLimits } from "../../domain/media/media.ts";
import type { Route } from "../../domain/protocols/mod.ts";
import { type Profile, startingProfile } from "../../domain/protocols/profile.ts";
import type { ModelRequest } from "../../domain/protocols/protocol.ts";
import type { FunctionTool } from "../../domain/responses/tools.ts";
import { quote } from "../../domain/text.ts";
import { type Expiring, expiring, makeBoundedMap, unexpired } from "./cache.ts";
import type { Catalog } from "./catalog.ts";
import type { Endpoint } from "./endpoint.ts";
import {
  type Adaptation,
  adaptationFor,
  imageLimitsFor,
  isImageRefusal,
  isSchemaRefusal,
} from "./refusals.ts";
import { CONNECTION_FAILED } from "./transport.ts";

/** Finding an adaptation again costs one refused request. */
const ADAPTATION_TTL = "1 hour";

const MAX_REFUSED_IMAGES = 256;
const REFUSED_IMAGE = [note("An image is not shown: the model's server refused it.")];

/** The profiles of one server's models, with the adaptations that have worked. */
export interface Profiles {
  /** `identify` asks the server what it is, which matters only to a request with tools. */
  readonly get: (model: string, identify: boolean) => Effect.Effect<Profile>;
  readonly adapt: (model: string, adaptation: Adaptation) => Effect.Effect<void>;
}

export const makeProfiles = ({ name, config }: Endpoint, catalog: Catalog): Profiles => {
  const adaptations = makeBoundedMap<Expiring<Adaptation>>();
  const host = new URL(config.url).hostname;
  return {
    get: Effect.fnUntraced(function* (model, identify) {
      const vendor = identify && config.profile === undefined ? yield* catalog.vendor : undefined;
      const adapted = unexpired(adaptations.get(model), yield* Clock.currentTimeMillis);
      return { ...startingProfile(config.profile, { model, host, vendor }), ...adapted };
    }),
    adapt: Effect.fnUntraced(function* (model, adaptation) {
      const now = yield* Clock.currentTimeMillis;
      const adapted = { ...unexpired(adaptations.get(model), now), ...adaptation };
      adaptations.set(model, expiring(adapted, ADAPTATION_TTL, now));
      const shown = { ...adaptation, refusedImages: adaptation.refusedImages?.length };
      yield* Effect.logInfo(
        `Upstream ${quote(name)} refused a request for ${quote(model)}, and is now ` +
          `sent them with: ${JSON.stringify(shown)}`,
      );
    }),
  };
};

export type FitImages = (
  context: ModelContext,
  limits: RequestImageLimits,
) => Effect.Effect<ModelContext>;

/** Applies what has been learnt of the server's images since the request was routed. */
export const withAcceptedImages = Effect.fnUntraced(function* (
  request: ModelRequest,
  route: Route,
  { images, refusedImages }: Profile,
  fitImages: FitImages,
): Effect.fn.Return<ModelRequest> {
  const limits = { ...route.images, ...images };
  const fitted = isDeepStrictEqual(limits, route.images)
    ? request.context
    : yield* fitImages(request.context, limits);
  const context = refusedImages.length === 0 ? fitted : replaceImages(
    fitted,
    ({ url }) => refusedImages.includes(digest(url)) ? REFUSED_IMAGE : undefined,
  );
  return { ...request, context };
});

/** A server's error, and the request that it was for. */
export interface Refusal {
  readonly error: UpstreamError;
  readonly request: ModelRequest;
  readonly route: Route;
  readonly profile: Profile;
}

/**
 * Sends a tiny request and reads its answer. A server that refuses one tool or image rarely says
 * which, and trials find out.
 */
export type Trial = (request: ModelRequest) => Effect.Effect<unknown, GatewayError>;

/** The adaptation to try next. An empty one means that the refusal may have been chance. */
export const nextAdaptation = Effect.fnUntraced(function* (
  { error, request, route, profile }: Refusal,
  trial: Trial,
  isFirst: boolean,
): Effect.fn.Return<Adaptation | undefined> {
  if (error.code === CONNECTION_FAILED) return undefined;
  const asked = adaptationFor(error, profile);
  const urls = request.context.flatMap(imagesOf).map(({ url }) => url);
  if (asked !== undefined || !isImageRefusal(error, urls, route.model)) return asked;
  const limits = imageLimitsFor(error, { ...route.images, ...profile.images }, urls);
  if (limits) return { images: { ...profile.images, ...limits } };

  const rejected = yield* findRejectedImages(request, trial);
  if (!rejected?.every(({ url }) => url.startsWith("data:"))) return undefined;
  if (rejected.length > 0) {
    const digests = [...profile.refusedImages, ...rejected.map(({ url }) => digest(url))];
    return { refusedImages: digests.slice(-MAX_REFUSED_IMAGES) };
  }
  // The server takes each image alone, so there are too many, unless it failed by chance.
  if (isFirst) return {};
  const maxCount = urls.length >> 1;
  return maxCount > 0 ? { images: { ...profile.images, maxCount } } : undefined;
});

/** The images that a server refuses even one at a time, unless it is refusing everything. */
const findRejectedImages = Effect.fnUntraced(function* (request: ModelRequest, trial: Trial) {
  if (yield* failsWith(trial(tinyRequest(request)), () => true)) return undefined;
  return yield* Effect.filter(request.context.flatMap(imagesOf), (image) =>
    failsWith(
      trial(tinyRequest(request, image)),
      (error) => isImageRefusal(error, [image.url], request.request.model),
    ));
});

/** The error to give up with. If it is about a schema and names no tool, it gains the name. */
export const nameRejectedTool = Effect.fnUntraced(function* (
  { error, request }: Refusal,
  trial: Trial,
): Effect.fn.Return<UpstreamError> {
  const isNamed = request.functions.some(({ name }) => error.message.includes(`'${name}'`));
  if (request.functions.length === 0 || isNamed || !isSchemaRefusal(error)) return error;
  const tool = yield* findRejectedTool(request, trial);
  return tool === undefined ? error : new UpstreamError({
    status: 400,
    code: "invalid_function_parameters",
    message: `The schema of tool ${quote(tool.name)} was refused. ${error.message}`,
  });
});

/** A binary search of the request's tools. */
const findRejectedTool = Effect.fnUntraced(function* (request: ModelRequest, trial: Trial) {
  const isRejected = (functions: ReadonlyArray<FunctionTool>) =>
    failsWith(trial({ ...tinyRequest(request), functions }), isSchemaRefusal);
  let tools = request.functions;
  while (tools.length > 1) {
    const half = tools.slice(0, tools.length >> 1);
    tools = (yield* isRejected(half)) ? half : tools.slice(half.length);
  }
  return (yield* isRejected(tools)) ? tools[0] : undefined;
});

const tinyRequest = ({ request }: ModelRequest, ...images: Array<ImagePart>): ModelRequest => ({
  request: { model: request.model, input: "" },
  context: [{ _tag: "Message", role: "user", parts: [textPart("hi"), ...images] }],
  functions: [],
  hostedTools: [],
  // The least that OpenAI accepts.
  maxOutputTokens: 16,
});

const failsWith = (call: ReturnType<Trial>, matches: (error: UpstreamError) => boolean) =>
  Effect.match(call, {
    onSuccess: () => false,
    onFailure: (error) => error._tag === "UpstreamError" && matches(error),
  });
