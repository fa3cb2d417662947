import { asArray, asObject, asString, isObject, type JsonObject } from "../../json.ts";
import { limitedText, mediaUrl, withUserText } from "../client_view.ts";
import { resultText, returnedMedia } from "../spooled_result.ts";
import type { Builtin, BuiltinCall, FinishedCall } from "./builtin.ts";

export const codeInterpreter: Builtin = {
  name: "code_interpreter",
  toolTypes: /^code_interpreter$/,
  description: "Runs code, and gives its output.",
  subject: "code",
  parameters: ["container"],

  itemType: "code_interpreter_call",
  idPrefix: "ci",
  running: "response.code_interpreter_call.interpreting",
  streamsCode: true,
  added: (call) => ({ code: "", container_id: containerOf(call), outputs: [] }),
  done: (call, finished) => ({
    code: call.subject,
    container_id: containerOf(call),
    outputs: finished ? outputsOf(finished, call.baseUrl) : [],
  }),
  // A program may print a field named "error" among its results.
  mayReportError: (payload) =>
    isObject(asObject(payload).error) || Object.keys(asObject(payload)).length === 1,
  replay: ({ code, outputs }) => ({
    subject: asString(code),
    result: asArray(outputs).map((output) => asString(asObject(output).logs)).join("\n").trim() ||
      "The output of this code is no longer available.",
  }),
};

/** The MCP server decides what a container is, so an automatic one is named after the call. */
const containerOf = ({ args, itemId }: BuiltinCall): string =>
  asString(args.container) || itemId.replace(/^ci_/, "cntr_");

const outputsOf = ({ result }: FinishedCall, baseUrl: string): ReadonlyArray<JsonObject> => {
  const logs = withUserText(result, (part) => limitedText(resultText(part), part, baseUrl));
  const images = returnedMedia(result).filter(({ ref }) => ref.mimeType.startsWith("image/"))
    .map(({ ref }) => ({ type: "image", url: mediaUrl(baseUrl, ref) }));
  return logs === "" ? images : [{ type: "logs", logs }, ...images];
};
