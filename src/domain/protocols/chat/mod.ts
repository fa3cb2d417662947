import { openAiErrorReader } from "../errors.ts";
import type { Protocol } from "../protocol.ts";
import { makeDecoder } from "./decode.ts";
import { encode } from "./encode.ts";

/** OpenAI's Chat Completions API, which nearly every model server speaks. */
export const chat: Protocol = {
  path: "chat/completions",
  encode,
  makeDecoder,
  errors: openAiErrorReader,
  hasItems: false,
  hasHostedTools: false,
  takesOnlyPdf: true,
  hasReasoningSummaries: false,
};
