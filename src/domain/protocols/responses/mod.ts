import { openAiErrorReader } from "../errors.ts";
import type { Protocol } from "../protocol.ts";
import { makeDecoder } from "./decode.ts";
import { encode } from "./encode.ts";

/** OpenAI's Responses API, used without state on the server. */
export const responses: Protocol = {
  path: "responses",
  encode,
  makeDecoder,
  errors: openAiErrorReader,
  hasItems: true,
  hasHostedTools: true,
  takesOnlyPdf: false,
  hasReasoningSummaries: true,
};
