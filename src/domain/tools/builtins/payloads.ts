// Finds the errors and images in a built-in tool's result, however its server has wrapped them.
import { createParser } from "eventsource-parser";
import { imageMeta } from "image-meta";
import { base64Of, decodeBase64, findBase64Runs } from "../../media/base64.ts";
import { checkStructure, sniffImageType } from "../../media/image_format.ts";
import { asBuffer } from "../../media/media.ts";
import { asArray, asObject, asString, isObject, parseJson, parseJsonWithin } from "../../json.ts";
import { runSliced } from "../../slices.ts";
import { abbreviate } from "../../text.ts";
import type { ToolResult } from "../result.ts";

/** Each proxy adds a wrapper, and two or three are common. */
const MAX_WRAPPERS = 8;
const MAX_JSON_DEPTH = 128;

/**
 * The JSON values and plain strings in a result, with their wrappers removed. A server that proxies
 * another often passes on its JSON as text, or its whole event stream with the framing.
 */
export const payloadsOf = ({ blocks, structured }: ToolResult): ReadonlyArray<unknown> =>
  // Text last: it may hold only a thumbnail or a summary of the same thing.
  [
    ...blocks.flatMap((block) => block._tag === "Blob" ? [block.base64] : []),
    ...(structured === undefined ? [] : [structured]),
    ...blocks.flatMap((block) => block._tag === "Text" ? [block.text] : []),
  ].flatMap((value) => unwrap(value));

const unwrap = (value: unknown, wrappers = MAX_WRAPPERS): ReadonlyArray<unknown> => {
  if (wrappers === 0) return [value];
  const inner = (values: ReadonlyArray<unknown>) =>
    values.flatMap((one) => unwrap(one, wrappers - 1));
  if (typeof value === "string") {
    const events = eventsIn(value);
    if (events.length > 0) return inner(events);
    const json = /^\s*[[{"]/.test(value) ? parseJsonWithin(value, MAX_JSON_DEPTH) : undefined;
    return json === undefined ? [value] : inner([json]);
  }
  // An object may be a JSON-RPC reply or an MCP result, which carry their payloads in these fields.
  const { result, content, structuredContent } = asObject(value);
  const texts = asArray(content).map((block) => asObject(block).text);
  return [value, ...inner([result, ...texts, structuredContent].filter((one) => one != null))];
};

const eventsIn = (text: string): ReadonlyArray<unknown> => {
  // A data URL starts with "data:" too.
  if (!/^\s*(:|event:|id:|retry:|data:(?!\w+\/))/.test(text)) return [];
  const events: Array<unknown> = [];
  const parser = createParser({
    onEvent: ({ event = "", data }) => {
      if (event === "error") events.push({ error: parseJson(data) ?? data });
      else if (!event.includes("partial")) events.push(data);
    },
  });
  parser.feed(`${text.trimStart()}\n\n`);
  return events;
};

/** The message of a failure that a tool reported in its payload, and not with `isError`. */
export const errorIn = (payloads: ReadonlyArray<unknown>): string | undefined => {
  const failed = payloads.map(asObject).find(({ error, isError }) =>
    isError === true ||
    (isObject(error) ? Object.keys(error).length > 0 : error === true || asString(error) !== "")
  );
  if (failed === undefined) return undefined;
  const { error, content, message } = failed;
  const texts = asArray(content).map((block) => asString(asObject(block).text));
  const candidates = [error, asObject(error).message, message, texts.join("\n")].map(asString);
  return abbreviate(candidates.find(Boolean) ?? "The tool reported an error.", 2000);
};

export interface FoundImage {
  /** Canonical, and with nothing around it. */
  readonly base64: string;
  /** Such as "png", as read from the bytes. */
  readonly format: string;
  /** Such as "1024x1024", as read from the bytes. */
  readonly size?: string;
}

const MAX_SEARCH_DEPTH = 16;

/** The formats that image models make. Parsing the headers of others is not worth the risk. */
const MEASURED_FORMATS = ["png", "jpeg", "webp", "gif"];

const GIF_TRAILER = 0x3b;

/** The first whole image anywhere in these values. */
export const findImage = (
  values: ReadonlyArray<unknown>,
  depth = MAX_SEARCH_DEPTH,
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
  const fields = asObject(value);
  // A relayed stream holds its previews too.
  const isPreview = /partial|progress/.test(asString(fields.type ?? fields.method));
  return isPreview ? [] : Object.values(fields);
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
  if (!MEASURED_FORMATS.includes(format)) return undefined;
  try {
    const { width, height } = imageMeta(bytes.subarray(0, 256 * 1024));
    return `${width}x${height}`;
  } catch {
    return undefined;
  }
};
