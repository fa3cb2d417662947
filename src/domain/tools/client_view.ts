import type { MediaRef } from "../media/media.ts";
import type { McpCallError } from "../responses/items.ts";
import { formatSize, headBytes } from "../text.ts";
import { markdownLink, type StoredResult } from "./stored_result.ts";

/** The most text that goes in an item. A link stands for the rest. */
export const CLIENT_TEXT_LIMIT = 2 ** 20;

export type ClientView =
  | { readonly output: string; readonly error: null }
  | { readonly output: null; readonly error: McpCallError };

/** A result as the `output` or `error` of an `mcp_call` item. */
export const clientView = (result: StoredResult, baseUrl: string): ClientView => {
  const limited = (text: string) => limitedText(text, result, baseUrl);
  const { failure } = result;
  if (failure !== undefined && failure._tag !== "Reported") {
    const type = failure._tag === "Http" ? "http_error" : "mcp_protocol_error";
    return { output: null, error: { type, code: failure.code, message: limited(failure.message) } };
  }
  const text = limited(
    result.blocks.flatMap((block) => {
      switch (block._tag) {
        case "Text":
          return [block.text];
        case "Link":
          return [markdownLink(block.name, block.uri)];
        case "Media":
          return [mediaLink(block.ref.mimeType, baseUrl, block.ref)];
        case "Omitted":
          return [];
      }
    }).join("\n"),
  );
  if (failure === undefined) return { output: text, error: null };
  const content = [{ type: "text", text, annotations: null, meta: null } as const];
  return { output: null, error: { type: "mcp_tool_execution_error", content } };
};

export const mediaUrl = (baseUrl: string, { id }: MediaRef): string => `${baseUrl}/v1/media/${id}`;

const mediaLink = (label: string, baseUrl: string, ref: MediaRef): string =>
  markdownLink(`${label}, ${formatSize(ref.size)}`, mediaUrl(baseUrl, ref));

/** Text from `result` within the client's limit. */
export const limitedText = (text: string, { wholeText }: StoredResult, baseUrl: string): string => {
  const head = headBytes(text, CLIENT_TEXT_LIMIT).toWellFormed();
  if (head.length === text.length) return head;
  return `${head}\n${wholeText ? mediaLink("The whole text", baseUrl, wholeText) : "…"}`;
};
