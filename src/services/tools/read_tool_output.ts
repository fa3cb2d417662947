// `read_tool_output`, with which a model reads the part of a result that it was not shown.
import { Effect } from "effect";
import { headTokens, textTokens } from "../../domain/conversation/text_tokens.ts";
import type { GatewayError } from "../../domain/errors.ts";
import { asString, type JsonObject } from "../../domain/json.ts";
import type { FunctionTool } from "../../domain/responses/tools.ts";
import { headBytes, quote } from "../../domain/text.ts";
import { TEXT_ID_PREFIX, type TextBudget } from "../../domain/tools/long_text.ts";
import { aliasOf, OWN_LABEL, READ_TOOL_OUTPUT } from "../../domain/tools/names.ts";
import { reportedFailure, textResult, type ToolResult } from "../../domain/tools/result.ts";
import { readMedia } from "../media/read.ts";
import type { MediaSpool } from "../media/spool/media_spool.ts";
import type { Store } from "../store/store.ts";
import type { ToolCallOptions, ToolSource } from "./source.ts";

const DEFINITION: Omit<FunctionTool, "name"> = {
  description: "Reads more of a tool result that was too long to show whole. Give the id from " +
    "its note, and an offset to read from or a text to search for.",
  parameters: {
    type: "object",
    properties: {
      id: { type: "string" },
      offset: { type: "integer", description: "The character to start at. 0 by default." },
      search: { type: "string", description: "Shows each place where this text occurs." },
    },
    required: ["id"],
  },
  strict: false,
};

export const longOutputSource: ToolSource = {
  list: ({ earlier, clientNames }) =>
    earlier.length === 0 ? [] : [{
      definition: { name: aliasOf(READ_TOOL_OUTPUT, clientNames), ...DEFINITION },
      gateway: { ...READ_TOOL_OUTPUT, needsApproval: false },
    }],
  handlerFor: ({ label, name }) =>
    label === OWN_LABEL && name === READ_TOOL_OUTPUT.name
      // One call at a time, since each holds a whole text in memory.
      ? { queue: OWN_LABEL, exclusive: true, call: readToolOutput }
      : undefined,
};

const readToolOutput = Effect.fnUntraced(
  function* (
    args: JsonObject,
    { tenant, truncatedTexts, textBudget }: ToolCallOptions,
  ): Effect.fn.Return<ToolResult, GatewayError, MediaSpool | Store> {
    const id = asString(args.id).trim();
    const text = yield* id.startsWith(TEXT_ID_PREFIX)
      ? truncatedTexts.findFullText(id)
      : storedText(tenant, id);
    return text === undefined
      ? reportedFailure(`There is no text with the id ${quote(id)}. It may have expired.`)
      : textResult(readLongText(text, args, textBudget));
  },
  Effect.catchAll((error) =>
    error._tag === "StoreError" ? error : Effect.succeed(reportedFailure(error.message))
  ),
);

const storedText = Effect.fnUntraced(function* (tenant: string, id: string) {
  const media = (yield* readMedia(tenant, [id])).get(id);
  return media?.mimeType.startsWith("text/") ? Buffer.from(media.bytes).toString() : undefined;
});

/** Reserved for the last line, which says where to continue. */
const FOOTER = { bytes: 256, tokens: 64 };
const MATCH_CONTEXT = 120;

/** The page of `text`, or the matches in it, that the arguments ask for, within the budget. */
export const readLongText = (text: string, args: JsonObject, budget: TextBudget): string => {
  // Small models send numbers as strings.
  const requested = Math.trunc(Number(args.offset ?? 0)) || 0;
  const offset = toCharacterStart(text, Math.min(Math.max(requested, 0), text.length));
  const search = asString(args.search);
  const room = { bytes: budget.bytes - FOOTER.bytes, tokens: budget.tokens - FOOTER.tokens };
  return search === "" ? page(text, offset, room) : matches(text, search, offset, room);
};

const headWithin = (text: string, { bytes, tokens }: TextBudget) =>
  headTokens(headBytes(text, bytes), tokens);

const page = (text: string, offset: number, room: TextBudget): string => {
  const shown = headWithin(text.slice(offset, toCharacterStart(text, offset + room.bytes)), room);
  const end = offset + shown.length;
  const next = end < text.length ? `Continue at offset ${end}.` : "That is the end.";
  return `${shown}\n[Characters ${offset} to ${end} of ${text.length}. ${next}]`;
};

const matches = (text: string, search: string, offset: number, room: TextBudget): string => {
  const lowered = text.toLowerCase();
  // A few letters change length with their case, which would shift the offsets.
  const [haystack, needle] = lowered.length === text.length
    ? [lowered, search.toLowerCase()]
    : [text, search];
  let found = "";
  let { bytes, tokens } = room;
  let at = haystack.indexOf(needle, offset);
  while (at !== -1) {
    const from = toCharacterStart(text, Math.max(0, at - MATCH_CONTEXT));
    const to = toCharacterStart(text, at + Math.min(needle.length, MATCH_CONTEXT) + MATCH_CONTEXT);
    const excerpt = headWithin(`[At offset ${from}] ${text.slice(from, to)}\n`, room);
    bytes -= Buffer.byteLength(excerpt);
    tokens -= textTokens(excerpt);
    if (bytes < 0 || tokens < 0) return `${found}[There are more. Search again from offset ${at}.]`;
    found += excerpt;
    at = haystack.indexOf(needle, Math.max(at + 1, to - needle.length + 1));
  }
  return found === ""
    ? `[No match for ${headBytes(quote(search), 120)} from offset ${offset}.]`
    : `${found}[No more matches.]`;
};

/** Steps back from the middle of a surrogate pair. */
const toCharacterStart = (text: string, at: number): number =>
  /[\uDC00-\uDFFF]/.test(text.charAt(at)) && at > 0 ? at - 1 : at;
