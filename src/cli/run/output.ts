// What `sluice run` prints while a response runs: its text, and its progress.
import type { ResponseEvent } from "../../domain/responses/events.ts";
import type { McpCallError, OutputItem } from "../../domain/responses/items.ts";
import type { ResponseObject } from "../../domain/responses/response.ts";
import { abbreviate, counted } from "../../domain/text.ts";
import { sanitize, sanitizeOneLine } from "../sanitize.ts";
import { colorize, type Screen } from "../screen.ts";
import { toolNameOf } from "./approval.ts";

/** Prints the model's text as it comes, and ends each message's last line. */
export const printAnswer = (screen: Screen): (event: ResponseEvent) => void => {
  let isMidLine = false;
  return (event) => {
    if (event.type === "response.output_text.delta" || event.type === "response.refusal.delta") {
      const text = sanitize(event.delta.replaceAll("\r", ""));
      screen.print(text);
      if (text !== "") isMidLine = !text.endsWith("\n");
    } else if (isMidLine && event.type === "response.content_part.done") {
      screen.print("\n");
      isMidLine = false;
    }
  };
};

const MAX_EXCERPT_LENGTH = 160;

const gray = (text: string) => colorize(process.stderr, "gray", text);

const excerpt = (text: string) => gray(sanitizeOneLine(abbreviate(text, MAX_EXCERPT_LENGTH)));

/** Shows a person what is under way, and leaves a line for each listing and call that ends. */
export const showProgress = (screen: Screen): (event: ResponseEvent) => void => {
  const open = new Map<string, string>();
  return (event) => {
    if (!("item" in event)) return;
    if (event.type === "response.output_item.added") {
      open.set(event.item.id, activityOf(event.item));
    } else {
      open.delete(event.item.id);
      const line = outcomeOf(event.item);
      if (line !== undefined) screen.note(line);
    }
    screen.status([...new Set(open.values())].join(", ") || "Waiting for the model");
  };
};

const activityOf = (item: OutputItem): string => {
  switch (item.type) {
    case "mcp_list_tools":
      return `Connecting to ${item.server_label}`;
    case "mcp_call":
      return `Calling ${toolNameOf(item)}`;
    case "reasoning":
      return "Thinking";
    default:
      return "Writing";
  }
};

const outcomeOf = (item: OutputItem): string | undefined => {
  if (item.type === "mcp_list_tools") {
    const listed = item.error ? excerpt(item.error) : counted(item.tools.length, "tool");
    return gray(`· ${sanitizeOneLine(item.server_label)}: ${listed}`);
  }
  if (item.type !== "mcp_call") return undefined;
  const mark = item.status === "completed"
    ? colorize(process.stderr, "green", "✓")
    : colorize(process.stderr, "red", "✗");
  const result = item.error ? reasonOf(item.error) : item.output ?? "";
  const call = `${mark} ${toolNameOf(item)} ${excerpt(item.arguments)}`;
  return result === "" ? call : `${call}\n  ${excerpt(result)}`;
};

const reasonOf = (error: McpCallError): string =>
  "content" in error ? error.content.map(({ text }) => text).join(" ") : error.message;

/** The last line: the model, and the tokens of all the responses if the server counted them. */
export const summaryOf = (model: string, responses: ReadonlyArray<ResponseObject>): string => {
  const sum = (key: "input_tokens" | "output_tokens") =>
    responses.reduce((total, { usage }) => total + (usage?.[key] ?? 0), 0);
  const [input, output] = [sum("input_tokens"), sum("output_tokens")];
  const tokens = input > 0 ? `: ${input} tokens in, ${output} out` : "";
  return gray(`· ${sanitizeOneLine(model)}${tokens}`);
};
