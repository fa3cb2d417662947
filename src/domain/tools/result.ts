// The result of a tool call, how one is read from MCP's format, and how its media is decoded.
import { unescape } from "node:querystring";
import {
  asArray,
  asNumber,
  asObject,
  asString,
  type JsonObject,
  nestsDeeperThan,
  stringifyJson,
} from "../json.ts";
import { base64Of, decodeBase64, findBase64Runs } from "../media/base64.ts";
import { sniffImageType } from "../media/image_format.ts";
import { quote } from "../text.ts";

/**
 * The outcome of a call. A failure is a result too: the model reads it and goes on.
 *
 * @example
 * ```ts
 * const stock: ToolResult = { blocks: [{ _tag: "Text", text: "3 in stock" }] };
 * ```
 */
export interface ToolResult {
  readonly blocks: ReadonlyArray<ContentBlock>;
  /** MCP's `structuredContent`. */
  readonly structured?: unknown;
  readonly failure?: ToolFailure;
  /** A note to the model from the gateway, not from the tool. */
  readonly notice?: string;
  /** @internal Marks a stored result that has already been through `afterExecute`. */
  readonly final?: true;
}

/** How a call failed: the tool said so in its blocks, or the call got no result. */
export type ToolFailure =
  | { readonly _tag: "Reported" }
  | {
    readonly _tag: "Protocol" | "Http";
    readonly code: number;
    readonly message: string;
    /** Set if the call surely never reached its server, so that it is safe to make again. */
    readonly unsent?: true;
  };

export const isUnsent = ({ failure }: Pick<ToolResult, "failure">): boolean =>
  failure?._tag !== "Reported" && failure?.unsent === true;

export type ContentBlock = PlainBlock | BlobBlock;

interface Audience {
  /** Set if the client is to get the block, and the model is not. */
  readonly forUser?: boolean;
}

/** A block with no bytes. `Omitted` stands for one that could not be used, so the rest is kept. */
export type PlainBlock = TextBlock | LinkBlock | OmittedBlock;

interface TextBlock extends Audience {
  readonly _tag: "Text";
  readonly text: string;
  /** The name of the file that it is the text of. */
  readonly name?: string;
}

interface LinkBlock extends Audience {
  readonly _tag: "Link";
  readonly uri: string;
  readonly name: string;
  /** Set if it is the address of an embedded resource, whose content is the next block. */
  readonly embedded?: boolean;
}

interface OmittedBlock extends Audience {
  readonly _tag: "Omitted";
  readonly reason: string;
}

/** An image, audio or resource blob, still in base64. Its `mimeType` has not been checked. */
interface BlobBlock extends Audience {
  readonly _tag: "Blob";
  readonly base64: string;
  readonly mimeType: string;
  /** Whether the tool sent it as an image. */
  readonly image: boolean;
  /** The name of its file, if it is a resource. */
  readonly name?: string;
}

/** JSON-RPC error codes, for the failures that the gateway reports itself. */
export const RpcCode = {
  connectionLost: -32000,
  timeout: -32001,
  refused: -32003,
  invalidArguments: -32602,
  internal: -32603,
} as const;

export const REPORTED: ToolFailure = { _tag: "Reported" };

export const failedResult = (failure: ToolFailure): ToolResult => ({ blocks: [], failure });

export const textResult = (text: string): ToolResult => ({ blocks: [{ _tag: "Text", text }] });

export const reportedFailure = (text: string): ToolResult => ({
  ...textResult(text),
  failure: REPORTED,
});

const omitted = (reason: string): PlainBlock => ({ _tag: "Omitted", reason });

/** Reads a `tools/call` result block by block. */
export const readToolResult = (raw: JsonObject, maxDepth: number): ToolResult => {
  const blocks = [raw.content ?? []].flat().flatMap(readContent);
  // Before MCP had content blocks, a result was any JSON under `toolResult`.
  const structured = raw.structuredContent ?? raw.toolResult ?? undefined;
  const tooDeep = nestsDeeperThan(structured, maxDepth);
  if (tooDeep) blocks.push(omitted(`structuredContent nests over ${maxDepth} levels deep`));
  return {
    blocks,
    structured: tooDeep ? undefined : structured,
    failure: raw.isError === true ? REPORTED : undefined,
  };
};

/** An embedded resource keeps its address, and a link its description, each as a block. */
const readContent = (raw: unknown): ReadonlyArray<ContentBlock> => {
  const { description, annotations, resource } = asObject(raw);
  const blocks = [readBlock(raw)];
  if (blocks[0]?._tag === "Link" && asString(description) !== "") {
    blocks.push({ _tag: "Text", text: asString(description) });
  }
  const uri = asString(asObject(resource).uri);
  if (uri !== "" && uri.length <= MAX_URI_LENGTH) {
    blocks.unshift({ _tag: "Link", uri, name: "Resource", embedded: true });
  }
  // Some servers annotate the resource, and not the block that embeds it.
  return [annotations, asObject(resource).annotations].some(excludesModel)
    ? blocks.map((block) => ({ ...block, forUser: true }))
    : blocks;
};

/** An empty list names no audience, and is taken as if there were none. */
export const excludesModel = (annotations: unknown): boolean => {
  const audience = asArray(asObject(annotations).audience);
  return audience.length > 0 && !audience.includes("assistant");
};

export const readBlock = (raw: unknown): ContentBlock => {
  if (typeof raw === "string") return { _tag: "Text", text: raw };
  const block = asObject(raw);
  switch (block.type) {
    case "text":
      return readText(block.text);
    case "image":
    case "audio":
      return readBlob(block.data, block.mimeType, block.type === "image");
    case "resource": {
      const { uri, text, blob, mimeType } = asObject(block.resource);
      const content = text == null ? readBlob(blob, mimeType, false) : readText(text);
      const name = fileNameIn(asString(uri));
      return name === "" || content._tag === "Omitted" ? content : { ...content, name };
    }
    case "resource_link": {
      const uri = asString(block.uri);
      if (uri === "") return omitted("a resource link has no uri");
      return { _tag: "Link", uri, name: asString(block.title) || asString(block.name) || uri };
    }
    default:
      return omitted(`a block has the unknown type ${quote(asString(block.type))}`);
  }
};

const fileNameIn = (uri: string): string =>
  unescape(uri.slice(0, MAX_URI_LENGTH).split(/[?#]/, 1).join().split("/").findLast(Boolean) ?? "");

export const MAX_URI_LENGTH = 2048;

const readText = (text: unknown): ContentBlock =>
  typeof text === "string" || asNumber(text) !== undefined
    ? { _tag: "Text", text: String(text) }
    : omitted("a text block has no text");

const readBlob = (data: unknown, mimeType: unknown, image: boolean): ContentBlock =>
  asString(data) === ""
    ? omitted(`${image ? "an image" : "a media block"} has no data`)
    : { _tag: "Blob", base64: asString(data), mimeType: asString(mimeType), image };

/** A blob once it is decoded. Its type is detected from its bytes where possible. */
export interface BytesBlock {
  readonly _tag: "Bytes";
  readonly bytes: Uint8Array;
  readonly mimeType: string;
  readonly image: boolean;
  readonly name?: string;
}

export type DecodedBlock = PlainBlock | BytesBlock;

export const PDF_TYPE = "application/pdf";
const SVG = "image/svg+xml";
const UNKNOWN_TYPE = "application/octet-stream";

/** Each file costs a spool entry and, for an image, some milliseconds, however small it is. */
const MAX_FILES = 1000;
const TOO_MANY_FILES = omitted(`the result holds more than ${MAX_FILES} files`);

/** Decodes a result's blobs, and the images in its text. An image in both is decoded once. */
export const decodeBlocks = ({ blocks, structured }: ToolResult): ReadonlyArray<DecodedBlock> => {
  const blobs = new Set(blocks.flatMap((block) => block._tag === "Blob" ? [block.base64] : []));
  const hasText = blocks.some((block) => block._tag === "Text" && block.text !== "");
  // Beside text, `withStructuredText` has already added what the text does not hold.
  const all: typeof blocks = hasText || structured === undefined
    ? blocks
    : [...blocks, { _tag: "Text", text: stringifyWithoutBlobs(structured, blobs) }];

  let files = 0;
  const decode = (blob: BlobBlock) => {
    const decoded = files < MAX_FILES ? decodeBlob(blob) : [TOO_MANY_FILES];
    // Junk is not counted, so it cannot crowd out what follows it.
    if (decoded.some((block) => block._tag === "Bytes")) files++;
    return decoded;
  };
  return all.flatMap((block) => {
    if (block._tag === "Blob") return decode(block);
    const images = block._tag === "Text" ? imagesIn(block.text, blobs) : [];
    return [block, ...images.flatMap(decode)];
  });
};

const stringifyWithoutBlobs = (structured: unknown, blobs: ReadonlySet<unknown>): string =>
  stringifyJson(structured, { replace: (_, value) => blobs.has(value) ? "[attached]" : value });

/** Images that a tool wrote into its text, as a data URL or a JSON field. */
const imagesIn = (text: string, seen: Set<string>): ReadonlyArray<BlobBlock> =>
  findBase64Runs(text).flatMap((run) => {
    const base64 = run.imageType === undefined ? "" : base64Of(text, run);
    if (base64 === "" || seen.has(base64)) return [];
    seen.add(base64);
    return [{ _tag: "Blob", base64, mimeType: "", image: true }];
  });

const decodeBlob = ({ base64, mimeType, image, name }: BlobBlock): ReadonlyArray<DecodedBlock> => {
  const bytes = decodeBase64(base64);
  if (bytes === undefined || bytes.length === 0) {
    return [omitted(`${image ? "an image" : "a media block"} is not valid base64`)];
  }
  const sniffed = sniffImageType(bytes);
  if (sniffed !== undefined) return [{ _tag: "Bytes", bytes, mimeType: sniffed, image: true }];

  const declaredType = /^[\w.+-]{1,64}\/[\w.+-]{1,128}/.exec(mimeType)?.[0].toLowerCase() ??
    UNKNOWN_TYPE;
  const isDeclaredImage = image || declaredType.startsWith("image/");
  const file = { _tag: "Bytes", bytes, image: false, name } as const;
  const start = new TextDecoder().decode(bytes.subarray(0, 2048));
  if (start.startsWith("%PDF-")) return [{ ...file, mimeType: PDF_TYPE }];
  if (!isDeclaredImage || declaredType.startsWith("text/")) {
    return [{ ...file, mimeType: declaredType }];
  }
  // Rasterising SVG can take any amount of time, and a model reads it well as text.
  return /^\s*<(?:[^]*<)?svg[\s/>]/.test(start)
    ? [{ ...file, mimeType: SVG }]
    : [omitted("an image is in no format that Sluice knows")];
};
