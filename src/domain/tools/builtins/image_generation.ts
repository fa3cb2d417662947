import { imageMeta } from "image-meta";
import {
  asArray,
  asObject,
  asString,
  isObject,
  type JsonObject,
  withoutEmpty,
} from "../../json.ts";
import { base64Of, decodeBase64, findBase64Runs, withoutBase64 } from "../../media/base64.ts";
import { checkStructure, runSliced, sniffImageType } from "../../media/image_format.ts";
import { asBuffer } from "../../media/media.ts";
import { abbreviate } from "../../text.ts";
import { failedResult, reportedFailure, textResult } from "../result.ts";
import { resultText } from "../views.ts";
import type { Builtin } from "./builtin.ts";
import { errorIn, unwrap } from "./payloads.ts";

const MESSAGE_LENGTH = 1000;

/** Made from the item's own fields, so that it reads the same when the item comes back. */
const summaryOf = ({ size, output_format }: JsonObject): string => {
  const facts = [size, output_format].map(asString).filter(Boolean).join(" ");
  return `The image was generated${facts && ` (${abbreviate(facts, 40)})`}, and the user can ` +
    "already see it. You cannot. Do not link to it or describe details of it.";
};

const described = ({ size, format }: FoundImage) => ({ size, output_format: format });

const revisedPromptIn = (payloads: ReadonlyArray<unknown>): string | undefined =>
  payloads.map(asObject).flatMap((payload) => [payload, asObject(asArray(payload.data)[0])])
    .map(({ revised_prompt }) => asString(revised_prompt)).find(Boolean);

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
  done: ({ subject, args: { quality, background } }, finished) => ({
    // Null would break the AI SDK.
    result: "",
    revised_prompt: subject,
    ...withoutEmpty({
      quality: asString(quality) || null,
      background: asString(background) || null,
    }),
    ...finished?.found,
    ...(finished?.result.failure && {
      error: {
        type: "image_generation_error",
        code: "tool_failed",
        message: abbreviate(withoutBase64(resultText(finished.result)), MESSAGE_LENGTH),
        param: null,
      },
    }),
  }),

  interpret: ({ blocks, structured, failure }, payloads) => {
    if (failure !== undefined && failure._tag !== "Reported") {
      return { result: failedResult(failure) };
    }
    const image = failure ? undefined : findImage(payloads);
    if (image === undefined) {
      const texts = blocks.flatMap((block) => block._tag === "Text" ? [block.text] : []);
      const said = errorIn(payloads) ??
        (texts.length > 0 || structured === undefined
          ? texts.join("\n")
          : JSON.stringify(structured));
      const why = failure ? said : `The tool returned no image, or a broken one. ${said}`;
      // The item says that there is no image, so no payload may reach the model as one.
      return { result: reportedFailure(abbreviate(withoutBase64(why).trim(), MESSAGE_LENGTH)) };
    }
    const fields = described(image);
    const revised_prompt = revisedPromptIn(payloads);
    return {
      result: textResult(summaryOf(fields)),
      found: withoutEmpty({ ...fields, revised_prompt, result: image.base64 }),
    };
  },

  preview: ({ message, _meta }) => {
    const image = findImage([message, _meta]);
    return image && { ...described(image), partial_image_b64: image.base64 };
  },

  replay: (item) => ({
    subject: asString(item.revised_prompt),
    result: item.status === "failed" || item.status === "incomplete"
      ? `No image was generated. ${asString(asObject(item.error).message)}`.trim()
      : summaryOf(item),
  }),
};

export interface FoundImage {
  /** Canonical, and with nothing around it. */
  readonly base64: string;
  /** Such as "png", by the bytes. */
  readonly format: string;
  /** Such as "1024x1024", by the bytes. */
  readonly size?: string;
}

const SEARCH_DEPTH = 16;

/** The formats that image models make. The others' headers are not worth trusting a parser with. */
const MEASURED = ["png", "jpeg", "webp", "gif"];

const GIF_TRAILER = 0x3b;

/** The first whole image anywhere in these values. */
export const findImage = (
  values: ReadonlyArray<unknown>,
  depth = SEARCH_DEPTH,
): FoundImage | undefined => {
  if (depth === 0) return undefined;
  for (const value of values) {
    const found = typeof value === "string"
      ? imageInString(value, depth)
      : findImage(children(value), depth - 1);
    if (found) return found;
  }
  return undefined;
};

const children = (value: unknown): ReadonlyArray<unknown> => {
  if (Array.isArray(value)) return value;
  // A relayed stream holds its previews too.
  const isPreview = isObject(value) &&
    /partial|progress/.test(asString(value.type ?? value.method));
  return isObject(value) && !isPreview ? Object.values(value) : [];
};

const imageInString = (text: string, depth: number): FoundImage | undefined => {
  const inner = unwrap(text, 1);
  if (inner[0] !== text) return findImage(inner, depth - 1);
  // Prose after a payload could pass for more base64, so a string with spaces is searched instead.
  const whole = /\S \S/.test(text) ? undefined : toImage(text);
  if (whole) return whole;
  for (const run of findBase64Runs(text)) {
    const image = run.imageType === undefined ? undefined : toImage(base64Of(text, run));
    if (image) return image;
  }
  return undefined;
};

const toImage = (base64: string): FoundImage | undefined => {
  const bytes = decodeBase64(base64);
  const type = bytes && sniffImageType(bytes);
  if (bytes === undefined || type === undefined) return undefined;
  const format = type.slice("image/".length);
  const buffer = asBuffer(bytes);
  if (isTruncated(type, buffer)) return undefined;
  return { base64: buffer.toString("base64"), format, size: sizeOf(bytes, format) };
};

/** A model is shown only a GIF's first frame, but a client is given all of it. */
const isTruncated = (type: string, file: Buffer): boolean =>
  type === "image/gif"
    ? file.at(-1) !== GIF_TRAILER
    : runSliced(checkStructure(type, file)) === "truncated";

const sizeOf = (bytes: Uint8Array, format: string): string | undefined => {
  if (!MEASURED.includes(format)) return undefined;
  try {
    const { width, height } = imageMeta(bytes.subarray(0, 256 * 1024));
    return `${width}x${height}`;
  } catch {
    return undefined;
  }
};
