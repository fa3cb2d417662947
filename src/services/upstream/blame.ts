// A server that refuses one tool or image rarely says which. Tiny requests find out.
import { Effect } from "effect";
import { type ImagePart, textPart } from "../../domain/conversation/context.ts";
import { imagesOf } from "../../domain/conversation/images.ts";
import { type GatewayError, UpstreamError } from "../../domain/errors.ts";
import type { ModelRequest } from "../../domain/protocols/request.ts";
import type { FunctionTool } from "../../domain/responses/tools.ts";
import { quote } from "../../domain/text.ts";
import { isImageRefusal } from "./image_lessons.ts";
import { isSchemaRefusal } from "./refusals.ts";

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
