// The result of a tool call, and how one is read from MCP's format.
import { unescape } from "node:querystring";
import {
  asArray,
  asNumber,
  asObject,
  asString,
  type JsonObject,
  nestsDeeperThan,
} from "../json.ts";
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
export interface BlobBlock extends Audience {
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

/** The result of a call that the gateway itself has refused or given up on. */
export const protocolFailure = (code: number, message: string): ToolResult =>
  failedResult({ _tag: "Protocol", code, message });

export const textResult = (text: string): ToolResult => ({ blocks: [{ _tag: "Text", text }] });

export const reportedFailure = (text: string): ToolResult => ({
  ...textResult(text),
  failure: REPORTED,
});

export const omitted = (reason: string): PlainBlock => ({ _tag: "Omitted", reason });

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
