import { isDeepStrictEqual } from "node:util";
import { Clock, Effect } from "effect";
import { type ImagePart, note, textPart } from "../../domain/conversation/context.ts";
import { imagesOf, replaceImages } from "../../domain/conversation/images.ts";
import { type GatewayError, UpstreamError } from "../../domain/errors.ts";
import { digest } from "../../domain/ids.ts";
import type { Route } from "../../domain/protocols/mod.ts";
import { type Profile, startingProfile } from "../../domain/protocols/profile.ts";
import type { ModelRequest } from "../../domain/protocols/protocol.ts";
import type { FunctionTool } from "../../domain/responses/tools.ts";
import { quote } from "../../domain/text.ts";
import { type Expiring, lasting, makeBoundedMap, unexpired } from "./cache.ts";
import type { Catalog } from "./catalog.ts";
import type { Server } from "./endpoint.ts";
import { imageLessonFrom, isImageRefusal, isSchemaRefusal, lessonFrom } from "./refusals.ts";
import { CONNECTION_FAILED } from "./transport.ts";
import type { CallOptions } from "./upstream.ts";

/** Learning again costs one refused request. */
const REMEMBERED_FOR = "1 hour";

/** What is known of one server's models. */
export interface Profiles {
  /** `identify` asks the server what it is, which matters only to a request with tools. */
  readonly get: (model: string, identify: boolean) => Effect.Effect<Profile>;
  readonly remember: (model: string, change: Partial<Profile>) => Effect.Effect<void>;
}

export const makeProfiles = ({ config }: Server, catalog: Catalog): Profiles => {
  const memories = makeBoundedMap<Expiring<Partial<Profile>>>();
  return {
    get: Effect.fnUntraced(function* (model, identify) {
      const owner = identify && config.profile === undefined ? yield* catalog.owner : "";
      const learnt = unexpired(memories.get(model), yield* Clock.currentTimeMillis);
      return { ...startingProfile(config.profile, model, owner), ...learnt };
    }),
    remember: (model, change) =>
      Effect.map(Clock.currentTimeMillis, (now) => {
        const learnt = { ...unexpired(memories.get(model), now), ...change };
        memories.set(model, lasting(learnt, REMEMBERED_FOR, now));
      }),
  };
};

// How a request changes after a refusal.

const REFUSED_IMAGES_KEPT = 256;
const REFUSED_IMAGE = [note("An image is not shown: the model's server refused it.")];

/** A request that was refused. */
export interface Refused {
  readonly error: UpstreamError;
  readonly sent: ModelRequest;
  readonly route: Route;
  readonly profile: Profile;
  /** Whether an earlier form of it was refused too. */
  readonly again: boolean;
}

/** The change to try next. An empty one means that the refusal may have been chance. */
export const nextLesson = Effect.fnUntraced(function* (
  { error, sent, route, profile, again }: Refused,
  probe: Probe,
): Effect.fn.Return<Partial<Profile> | undefined> {
  if (error.code === CONNECTION_FAILED) return undefined;
  const lesson = lessonFrom(error, profile);
  const urls = sent.context.flatMap(imagesOf).map(({ url }) => url);
  if (lesson !== undefined || !isImageRefusal(error, urls, route.model)) return lesson;
  const change = imageLessonFrom(error, { ...route.images, ...profile.images }, urls);
  if (change) return { images: { ...profile.images, ...change } };

  const refused = yield* blameImages(sent, probe);
  if (
    refused === undefined || refused.some(({ url }) => !url.startsWith("data:"))
  ) return undefined;
  if (refused.length > 0) {
    const digests = [...profile.refusedImages, ...refused.map(({ url }) => digest(url))];
    return { refusedImages: digests.slice(-REFUSED_IMAGES_KEPT) };
  }
  // Each is taken alone, so it is their number, unless the server merely stumbled.
  if (!again) return {};
  return urls.length > 1
    ? { images: { ...profile.images, maxCount: urls.length >> 1 } }
    : undefined;
});

/** Applies what has been learnt of the server's images since the request was routed. */
export const withAcceptedImages = Effect.fnUntraced(function* (
  request: ModelRequest,
  route: Route,
  { images, refusedImages }: Profile,
  fitImages: CallOptions["fitImages"],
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

// A server that refuses one tool or image rarely says which. Tiny requests find out.

type Tools = ReadonlyArray<FunctionTool>;

/** Sends a request and reads its answer. */
export type Probe = (request: ModelRequest) => Effect.Effect<unknown, GatewayError>;

const isRefused = (
  probe: Probe,
  { request: { model } }: ModelRequest,
  suspect: { readonly functions?: Tools; readonly images?: ReadonlyArray<ImagePart> },
  counts: (error: UpstreamError) => boolean,
) =>
  probe({
    request: { model, input: "" },
    context: [{ _tag: "Message", role: "user", parts: [textPart("hi"), ...suspect.images ?? []] }],
    functions: suspect.functions ?? [],
    hostedTools: [],
    // The least that OpenAI accepts.
    maxOutputTokens: 16,
  }).pipe(Effect.match({
    onSuccess: () => false,
    onFailure: (cause) => cause._tag === "UpstreamError" && counts(cause),
  }));

/** Adds to a refusal of a schema the name of its tool, found by halving the tools. */
export const blameTool = (
  error: UpstreamError,
  request: ModelRequest,
  probe: Probe,
): Effect.Effect<UpstreamError> => {
  const refuses = (functions: Tools) => isRefused(probe, request, { functions }, isSchemaRefusal);
  const search = (tools: Tools): Effect.Effect<FunctionTool | undefined> =>
    Effect.gen(function* () {
      if (tools.length === 1) return (yield* refuses(tools)) ? tools[0] : undefined;
      const half = tools.slice(0, tools.length >> 1);
      return yield* search((yield* refuses(half)) ? half : tools.slice(half.length));
    });

  const { functions } = request;
  const alreadyNamed = functions.some(({ name }) => error.message.includes(`'${name}'`));
  if (functions.length === 0 || alreadyNamed || !isSchemaRefusal(error)) {
    return Effect.succeed(error);
  }
  return Effect.map(search(functions), (tool) =>
    tool === undefined ? error : new UpstreamError({
      status: 400,
      code: "invalid_function_parameters",
      message: `The schema of tool ${quote(tool.name)} was refused. ${error.message}`,
    }));
};

/** The images that a server refuses even one at a time, unless it is refusing everything. */
export const blameImages = (
  request: ModelRequest,
  probe: Probe,
): Effect.Effect<ReadonlyArray<ImagePart> | undefined> =>
  Effect.gen(function* () {
    if (yield* isRefused(probe, request, {}, () => true)) return undefined;
    return yield* Effect.filter(request.context.flatMap(imagesOf), (image) =>
      isRefused(probe, request, { images: [image] }, (error) =>
        isImageRefusal(error, [image.url], request.request.model)));
  });
