// The result of a tool call, and how one is read from MCP's format.
import { asNumber, asObject, asString, type JsonObject, nestsDeeperThan } from "../json.ts";
import { quote } from "../text.ts";

/** The outcome of a call. A failure is a result too: the model reads it and goes on. */
export interface ToolResult {
  readonly blocks: ReadonlyArray<ContentBlock>;
  /** MCP's `structuredContent`. */
  readonly structured?: unknown;
  readonly failure?: ToolFailure;
  /** A note to the model from the gateway, not from the tool. */
  readonly notice?: string;
}

/** How a call failed: the tool said so in its blocks, or the call got no result. */
export type ToolFailure =
  | { readonly _tag: "Reported" }
  | { readonly _tag: "Protocol" | "Http"; readonly code: number; readonly message: string };

export type ContentBlock = PlainBlock | BlobBlock;

/** A block with no bytes. `Omitted` stands for one that could not be used, so the rest is kept. */
export type PlainBlock =
  | { readonly _tag: "Text"; readonly text: string }
  | { readonly _tag: "Link"; readonly uri: string; readonly name: string }
  | { readonly _tag: "Omitted"; readonly reason: string };

/** An image, audio or resource blob, still in base64. Its `mimeType` has not been checked. */
export interface BlobBlock {
  readonly _tag: "Blob";
  readonly base64: string;
  readonly mimeType: string;
  /** Whether the tool sent it as an image. */
  readonly image: boolean;
}

/** JSON-RPC error codes, for the failures that the gateway reports itself. */
export const RpcCode = {
  connectionLost: -32000,
  timeout: -32001,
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

export const omitted = (reason: string): PlainBlock => ({ _tag: "Omitted", reason });

/** Reads a `tools/call` result block by block. */
export const readToolResult = (raw: JsonObject, maxDepth: number): ToolResult => {
  const blocks = [raw.content ?? []].flat().map(readBlock);
  const tooDeep = nestsDeeperThan(raw.structuredContent, maxDepth);
  if (tooDeep) blocks.push(omitted(`structuredContent nests over ${maxDepth} levels deep`));
  return {
    blocks,
    structured: tooDeep ? undefined : raw.structuredContent ?? undefined,
    failure: raw.isError === true ? REPORTED : undefined,
  };
};

const readBlock = (raw: unknown): ContentBlock => {
  if (typeof raw === "string") return { _tag: "Text", text: raw };
  const block = asObject(raw);
  switch (block.type) {
    case "text":
      return readText(block.text);
    case "image":
    case "audio":
      return readBlob(block.data, block.mimeType, block.type === "image");
    case "resource": {
      const { text, blob, mimeType } = asObject(block.resource);
      return text == null ? readBlob(blob, mimeType, false) : readText(text);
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

const readText = (text: unknown): ContentBlock =>
  typeof text === "string" || asNumber(text) !== undefined
    ? { _tag: "Text", text: String(text) }
    : omitted("a text block has no text");

const readBlob = (data: unknown, mimeType: unknown, image: boolean): ContentBlock =>
  asString(data) === ""
    ? omitted(`${image ? "an image" : "a media block"} has no data`)
    : { _tag: "Blob", base64: asString(data), mimeType: asString(mimeType), image };
