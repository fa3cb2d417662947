import { Record } from "effect";
import {
  asArray,
  asObject,
  asString,
  type JsonObject,
  stringifyJson,
  withoutEmpty,
} from "../../json.ts";
import { withoutBase64 } from "../../media/base64.ts";
import { abbreviate } from "../../text.ts";
import { withoutUserBlocks } from "../audience.ts";
import { failedResult, reportedFailure, textResult } from "../result.ts";
import { mediaUrl } from "../client_view.ts";
import { resultText } from "../spooled_result.ts";
import type { Builtin } from "./builtin.ts";
import { errorIn, findImage, type FoundImage, payloadsOf } from "./payloads.ts";

const MAX_ERROR_LENGTH = 1000;

export const imageGeneration: Builtin = {
  name: "image_generation",
  toolTypes: /^image_generation$/,
  description: "Generates an image from a prompt, and shows it to the user.",
  subject: "prompt",
  parameters: [
    "model",
    "size",
    "quality",
    "background",
    "moderation",
    "output_format",
    "output_compression",
    "partial_images",
    "input_fidelity",
    "input_image_mask",
    "action",
  ],
  fromRequest: ["user"],

  itemType: "image_generation_call",
  idPrefix: "ig",
  running: "response.image_generation_call.generating",
  added: () => ({}),
  done: ({ subject, args: { quality, background }, baseUrl }, finished) => ({
    // Null would break the AI SDK.
    result: "",
    revised_prompt: subject,
    ...Record.filter({ quality, background }, (value) => asString(value) !== ""),
    ...finished?.found,
    ...(finished?.result.linkedImage &&
      { result: "", url: mediaUrl(baseUrl, finished.result.linkedImage) }),
    ...(finished?.result.failure && {
      error: {
        type: "image_generation_error",
        code: "tool_failed",
        message: abbreviate(withoutBase64(resultText(finished.result)), MAX_ERROR_LENGTH),
        param: null,
      },
    }),
  }),

  interpret: (result, payloads) => {
    const shared = withoutUserBlocks(result);
    const { blocks, structured, failure } = shared;
    if (failure !== undefined && failure._tag !== "Reported") {
      return { result: failedResult(failure) };
    }
    const image = failure ? undefined : findImage(payloads);
    if (image === undefined) {
      const texts = blocks.flatMap((block) => block._tag === "Text" ? [block.text] : []);
      const useText = texts.length > 0 || structured === undefined;
      const detail = errorIn(shared === result ? payloads : payloadsOf(shared)) ??
        (useText ? texts.join("\n") : stringifyJson(structured));
      const reason = failure ? detail : `The tool returned no image, or a broken one. ${detail}`;
      // The item says that there is no image, so no payload may reach the model as one.
      const message = abbreviate(withoutBase64(reason).trim(), MAX_ERROR_LENGTH);
      return { result: reportedFailure(message) };
    }
    const fields = imageFields(image);
    const revised_prompt = revisedPromptIn(payloads);
    return {
      result: textResult(summaryOf(fields)),
      found: withoutEmpty({ ...fields, revised_prompt, result: image.base64 }),
      image: { base64: image.base64, mimeType: `image/${image.format}` },
    };
  },

  preview: ({ message, _meta }) => {
    const image = findImage([message, _meta]);
    return image && { ...imageFields(image), partial_image_b64: image.base64 };
  },

  replay: (item) => ({
    subject: asString(item.revised_prompt),
    result: item.status === "failed" || item.status === "incomplete"
      ? `No image was generated. ${asString(asObject(item.error).message)}`.trim()
      : summaryOf(item),
  }),
};

/** What the model is told. It uses only the item's fields, so a replayed item reads the same. */
const summaryOf = ({ size, output_format }: JsonObject): string => {
  const facts = [size, output_format].map(asString).filter(Boolean).join(" ");
  return `The image was generated${facts && ` (${abbreviate(facts, 40)})`}, and the user can ` +
    "already see it. You cannot. Do not link to it or describe details of it.";
};

const imageFields = ({ size, format }: FoundImage) => ({ size, output_format: format });

const revisedPromptIn = (payloads: ReadonlyArray<unknown>): string | undefined =>
  payloads.map(asObject).flatMap((payload) => [payload, asObject(asArray(payload.data)[0])])
    .map(({ revised_prompt }) => asString(revised_prompt)).find(Boolean);
