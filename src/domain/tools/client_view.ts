// A tool's result as the client sees it: its text, with links to the media.
import { note } from "../conversation/context.ts";
import type { MediaRef } from "../media/media.ts";
import type { McpCallError } from "../responses/items.ts";
import { formatSize, headBytes } from "../text.ts";
import { USER_HEADING } from "./audience.ts";
import { READ_TOOL_OUTPUT } from "./names.ts";
import { SHORT_TEXT } from "./replay_budget.ts";
import {
  blockText,
  filesIn,
  markdownLink,
  type SpooledBlock,
  type SpooledResult,
} from "./spooled_result.ts";

/** The most text that goes in an item. A link stands for the rest. */
export const CLIENT_TEXT_LIMIT = 2 ** 20;

type ClientView =
  | { readonly output: string; readonly error: null }
  | { readonly output: null; readonly error: McpCallError };

/** A result as the `output` or `error` of an `mcp_call` item. */
export const clientView = (result: SpooledResult, baseUrl: string): ClientView => {
  const { failure } = result;
  if (failure !== undefined && failure._tag !== "Reported") {
    const type = failure._tag === "Http" ? "http_error" : "mcp_protocol_error";
    const message = limitedText(failure.message, result, baseUrl);
    return { output: null, error: { type, code: failure.code, message } };
  }
  const text = withUserText(result, (part) => clientText(part, baseUrl));
  if (failure === undefined) return { output: text, error: null };
  const content = [{ type: "text", text, annotations: null, meta: null } as const];
  return { output: null, error: { type: "mcp_tool_execution_error", content } };
};

const clientText = (result: SpooledResult, baseUrl: string): string => {
  const links = new Map<SpooledBlock, string>(
    filesIn(result.blocks).map((file) => [file, mediaLink(file.ref.mimeType, baseUrl, file.ref)]),
  );
  const lines = result.blocks.flatMap((block) => links.get(block) ?? blockText(block));
  return limitedText(lines.join("\n"), result, baseUrl, [...links.values()]);
};

/**
 * An item's text, with the user's part last and under a heading. A client may send the item back as
 * the only record of the result, and `withoutUserText` must then be able to tell the parts apart.
 */
export const withUserText = (
  result: SpooledResult,
  textOf: (part: SpooledResult) => string,
): string => {
  const [shared, own] = [textOf(result), result.forUser ? textOf(result.forUser) : ""];
  return own === "" ? shared : [...shared === "" ? [] : [shared], USER_HEADING, own].join("\n");
};

/** Truncates text from a result to the client's limit, and links to the whole. It keeps `links`. */
export const limitedText = (
  text: string,
  result: SpooledResult,
  baseUrl: string,
  links: ReadonlyArray<string> = [],
): string => {
  const { wholeText, shortOutput } = result;
  const head = headBytes(text, shortOutput ? SHORT_TEXT : CLIENT_TEXT_LIMIT).toWellFormed();
  if (head.length === text.length) return head;
  return [
    // A slice would keep the whole text in memory.
    structuredClone(head),
    ...links.filter((link) => !head.includes(link)),
    wholeText ? mediaLink("The whole text", baseUrl, wholeText) : "…",
  ].join("\n");
};

const WHOLE_TEXT_LINK = /^\[The whole text, [^\]]{1,16}\]\(\S*\/v1\/media\/(\w{1,80})\)$/;

/** An output that came back with no seal. If it links to its whole text, the model is told how to read that. */
export const withReadingNote = (output: string): string => {
  const start = output.lastIndexOf("\n") + 1;
  const id = WHOLE_TEXT_LINK.exec(output.slice(start))?.[1];
  return id === undefined ? output : output.slice(0, start) +
    note(`The rest is left out. To read it, call ${READ_TOOL_OUTPUT.name} with the id ${id}.`).text;
};

export const mediaUrl = (baseUrl: string, { id }: MediaRef): string => `${baseUrl}/v1/media/${id}`;

const mediaLink = (label: string, baseUrl: string, ref: MediaRef): string =>
  markdownLink(`${label}, ${formatSize(ref.size)}`, mediaUrl(baseUrl, ref));
