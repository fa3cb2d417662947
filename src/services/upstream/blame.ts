import { Effect } from "effect";
import { textPart } from "../../domain/context.ts";
import { type GatewayError, UpstreamError } from "../../domain/errors.ts";
import type { ModelRequest } from "../../domain/model_request.ts";
import { quote } from "../../domain/text.ts";
import type { FunctionTool } from "../../domain/wire/tools.ts";
import { isSchemaRefusal } from "./lessons.ts";

type Tools = ReadonlyArray<FunctionTool>;

/**
 * A server that cannot compile a tool's schema rarely says which tool. This finds out by halving
 * the tools in one-token requests, and adds the name to the refusal.
 */
export const blameTool = (
  error: UpstreamError,
  { request, functions }: ModelRequest,
  send: (probe: ModelRequest) => Effect.Effect<unknown, GatewayError>,
): Effect.Effect<UpstreamError> => {
  const refuses = (tools: Tools) =>
    send({
      request: { model: request.model, input: "" },
      context: [{ _tag: "Message", role: "user", parts: [textPart("hi")] }],
      functions: tools,
      hostedTools: [],
      maxOutputTokens: 1,
    }).pipe(Effect.match({
      onSuccess: () => false,
      onFailure: (cause) => cause._tag === "UpstreamError" && isSchemaRefusal(cause),
    }));

  const search = (tools: Tools): Effect.Effect<FunctionTool | undefined> =>
    Effect.gen(function* () {
      if (tools.length === 1) return (yield* refuses(tools)) ? tools[0] : undefined;
      const half = tools.slice(0, tools.length >> 1);
      return yield* search((yield* refuses(half)) ? half : tools.slice(half.length));
    });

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
