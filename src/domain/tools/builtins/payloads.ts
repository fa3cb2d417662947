import { createParser } from "eventsource-parser";
import {
  asArray,
  asObject,
  asString,
  isObject,
  type JsonObject,
  parseJson,
  textNestsDeeperThan,
} from "../../json.ts";
import { abbreviate } from "../../text.ts";
import type { ToolResult } from "../result.ts";

/** How many wrappings are taken off. Proxies stack two or three. */
const MAX_WRAPPERS = 8;
const JSON_DEPTH = 128;

/**
 * What a result holds once its wrappings are off, as JSON values and plain strings. A server that
 * proxies another often passes on its JSON as text, or its whole event stream with the framing.
 */
export const payloadsOf = ({ blocks, structured }: ToolResult): ReadonlyArray<unknown> =>
  // Blobs first: text may quote a thumbnail of the same thing.
  [
    ...blocks.flatMap((block) => block._tag === "Blob" ? [block.base64] : []),
    ...blocks.flatMap((block) => block._tag === "Text" ? [block.text] : []),
    ...(structured === undefined ? [] : [structured]),
  ].flatMap((value) => unwrap(value));

export const unwrap = (value: unknown, wrappings = MAX_WRAPPERS): ReadonlyArray<unknown> => {
  if (wrappings === 0) return [value];
  const inner = (values: ReadonlyArray<unknown>) =>
    values.flatMap((one) => unwrap(one, wrappings - 1));
  if (typeof value === "string") {
    const events = eventsIn(value);
    if (events.length > 0) return inner(events);
    const isJson = /^\s*[[{"]/.test(value) && !textNestsDeeperThan(value, JSON_DEPTH);
    const json = isJson ? parseJson(value) : undefined;
    return json === undefined ? [value] : inner([json]);
  }
  return isObject(value) ? [value, ...inner(contentsOf(value))] : [value];
};

/** What a JSON-RPC reply or an MCP result carries. */
const contentsOf = ({ result, content, structuredContent }: JsonObject): ReadonlyArray<unknown> =>
  [result, ...asArray(content).map((block) => asObject(block).text), structuredContent]
    .filter((value) => value != null);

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
  const said = [error, asObject(error).message, message, texts.join("\n")].map(asString);
  return abbreviate(said.find(Boolean) ?? "The tool reported an error.", 2000);
};
