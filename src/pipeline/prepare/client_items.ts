// Calls to the client's own tools and their outputs, as the function calls that the model made.
import { Either } from "effect";
import { type Call, note, type Result } from "../../domain/conversation/context.ts";
import type { RequestError } from "../../domain/errors.ts";
import type {
  InputCustomCall,
  InputFunctionCall,
  InputSearchCall,
  InputSearchOutput,
} from "../../domain/responses/input.ts";
import { type ClientToolName, TOOL_SEARCH } from "../../domain/tools/client_tools.ts";
import { wrapInput } from "../../domain/tools/custom_input.ts";
import type { DeclaredTools } from "../../domain/tools/declared_tools.ts";
import { clientToolsIn } from "./tool_mentions.ts";

const callTo = (
  tool: ClientToolName,
  callId: string,
  args: string,
  tools: DeclaredTools,
): Call => ({
  _tag: "Call",
  callId,
  name: tools.nameFor(tool),
  arguments: args,
});

export const replayFunctionCall = (
  { call_id, name, namespace, arguments: args }: typeof InputFunctionCall.Type,
  tools: DeclaredTools,
): Call =>
  callTo({ type: "function", name, namespace: namespace || undefined }, call_id, args, tools);

export const replayCustomCall = (
  { call_id, name, namespace, input }: typeof InputCustomCall.Type,
  tools: DeclaredTools,
): Call => {
  const tool = { type: "custom", name, namespace: namespace || undefined } as const;
  return callTo(tool, call_id, wrapInput(input), tools);
};

export const replaySearchCall = (
  { call_id, arguments: args }: typeof InputSearchCall.Type,
  tools: DeclaredTools,
): Call =>
  callTo(TOOL_SEARCH, call_id, typeof args === "string" ? args : JSON.stringify(args ?? {}), tools);

/** The definitions join the model's functions, so the result need only name them. */
export const replaySearchOutput = (
  { call_id: callId, tools: found }: typeof InputSearchOutput.Type,
  position: number,
  tools: DeclaredTools,
): Either.Either<Result, RequestError> =>
  Either.map(
    Either.all(found.map((tool, at) => clientToolsIn(tool, ["input", position, "tools", at]))),
    (loaded) => {
      const names = loaded.flat().map(tools.nameFor).join(", ");
      const text = names === "" ? "No tool was found." : `You can now call these tools: ${names}`;
      return { _tag: "Result", callId, parts: [note(text)] };
    },
  );
