// A server that refuses one tool or image rarely says which. Tiny requests find out.
import { type Duration, Effect, Stream } from "effect";
import { type ImagePart, textPart } from "../../../domain/conversation/context.ts";
import { imagesOf } from "../../../domain/conversation/images.ts";
import { type GatewayError, UpstreamError } from "../../../domain/errors.ts";
import type { Halt } from "../../../domain/halt.ts";
import { PROTOCOLS, type Route } from "../../../domain/protocols/mod.ts";
import type { Profile } from "../../../domain/protocols/profile.ts";
import type { ModelRequest } from "../../../domain/protocols/protocol.ts";
import { isImageRefusal } from "../../../domain/protocols/refusals/images.ts";
import { isSchemaRefusal } from "../../../domain/protocols/refusals/steps.ts";
import { wordingOf } from "../../../domain/protocols/refusals/wording.ts";
import { forOwnCall } from "../../../domain/responses/own_call.ts";
import type { FunctionTool } from "../../../domain/responses/tools.ts";
import { quote } from "../../../domain/text.ts";
import { catchEarlyError } from "../early_error.ts";
import type { Endpoint } from "../endpoint.ts";
import { toStream } from "../transport.ts";

/** Sends a request to see whether the server takes it. The answer is dropped once it has begun. */
export type Trial = (request: ModelRequest) => Effect.Effect<unknown, GatewayError>;

export const makeTrial = (
  endpoint: Endpoint,
  { api, upstream, model }: Route,
  profile: Profile,
  { halt, maxHold }: { readonly halt?: Halt; readonly maxHold?: Duration.Duration } = {},
): Trial =>
(request) => {
  const { path, encode, errors } = PROTOCOLS[api];
  return endpoint.send(path, encode(request, { upstream, model, profile }), { halt }).pipe(
    Effect.map((body) =>
      catchEarlyError(body, errors, { onError: endpoint.readError, onOutput: Effect.void }, maxHold)
    ),
    Effect.flatMap((body) => Stream.runHead(toStream(body))),
    Effect.scoped,
  );
};

/** The images that a server refuses even one at a time, unless it is refusing everything. */
export const findRejectedImages = Effect.fnUntraced(function* (
  request: ModelRequest,
  model: string,
  trial: Trial,
): Effect.fn.Return<ReadonlyArray<ImagePart> | undefined> {
  if (yield* failsWith(trial(tinyRequest(request)), () => true)) return undefined;
  return yield* Effect.filter(request.context.flatMap(imagesOf), (image) =>
    failsWith(
      trial(tinyRequest(request, image)),
      (error) => isImageRefusal(error, wordingOf(error, model), [image.url]),
    ));
});

/** Whether a server takes a request with all its settings, tools and images, but hardly any text. */
export const isTakenWhenShort = (request: ModelRequest, trial: Trial): Effect.Effect<boolean> => {
  const { context } = tinyRequest(request, ...request.context.flatMap(imagesOf));
  return Effect.isSuccess(trial({ ...request, context, hostedTools: [] }));
};

/** The error to give up with. If it is about a schema and names no tool, it gains the name. */
export const nameRejectedTool = Effect.fnUntraced(function* (
  error: UpstreamError,
  request: ModelRequest,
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
  // A server that says the same without any tool is not speaking of one.
  if (yield* isRejected([])) return undefined;
  let tools = request.functions;
  while (tools.length > 1) {
    const half = tools.slice(0, tools.length >> 1);
    tools = (yield* isRejected(half)) ? half : tools.slice(half.length);
  }
  return (yield* isRejected(tools)) ? tools[0] : undefined;
});

export const tinyRequest = (
  { request }: Pick<ModelRequest, "request">,
  ...images: Array<ImagePart>
): ModelRequest => ({
  request: forOwnCall(request),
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
