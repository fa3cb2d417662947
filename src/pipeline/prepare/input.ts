import { Either } from "effect";
import { type Context, type Entry, textPart } from "../../domain/context.ts";
import { RequestError } from "../../domain/errors.ts";
import { threadOfId } from "../../domain/ids.ts";
import { asString, type JsonObject } from "../../domain/json.ts";
import { quote } from "../../domain/text.ts";
import type { ResponseRequest } from "../../domain/wire/request.ts";
import { type ItemReading, readItem } from "./input_item.ts";

const itemsOf = ({ input }: ResponseRequest): ReadonlyArray<JsonObject> =>
  typeof input === "string" ? [{ role: "user", content: input }] : input;

/** The request's instructions and input, as a context. */
export const readInput = (
  request: ResponseRequest,
  reading: ItemReading,
): Either.Either<Context, RequestError> => {
  const context: Array<Entry> = request.instructions
    ? [{ _tag: "Message", role: "system", parts: [textPart(request.instructions)] }]
    : [];
  const called = new Set<string>();

  for (const [position, item] of itemsOf(request).entries()) {
    const entries = readItem(item, position, reading);
    if (Either.isLeft(entries)) return entries;
    for (const entry of entries.right) {
      if (entry._tag === "Call") called.add(entry.callId);
      if (entry._tag === "Result" && !called.has(entry.callId)) {
        return Either.left(noSuchCall(entry.callId, position));
      }
      context.push(entry);
    }
  }
  return context.length > 0 ? Either.right(withCallsTogether(context)) : Either.left(
    new RequestError({
      code: "missing_required_parameter",
      param: "input",
      message: "Invalid 'input': it holds nothing for the model to read.",
    }),
  );
};

/**
 * A gateway call comes back with its result, which would end the turn and part the calls after it
 * from their reasoning. A model that reasons starts each turn so, so those calls were of this turn.
 */
const withCallsTogether = (context: Context): Context => {
  const ordered: Array<Entry> = [];
  const held: Array<Entry> = [];
  let reasoned = false;
  context.forEach((entry, i) => {
    const previous = context[i - 1];
    const isReplayed = entry._tag === "Result" && previous?._tag === "Call" && previous.target;
    if (reasoned && isReplayed) {
      held.push(entry);
      return;
    }
    if (entry._tag !== "Call") {
      const continuesTurn = entry._tag === "Message" && entry.role === "assistant" &&
        held.length === 0;
      reasoned = entry._tag === "Reasoning" || (reasoned && continuesTurn);
      for (const result of held.splice(0)) ordered.push(result);
    }
    ordered.push(entry);
  });
  return ordered.concat(held);
};

const noSuchCall = (callId: string, position: number) =>
  new RequestError({
    code: "invalid_value",
    param: `input[${position}].call_id`,
    message: `No tool call found for function call output with call_id ${quote(callId)}.`,
  });

export const listedServers = (request: ResponseRequest): ReadonlySet<string> =>
  new Set(
    itemsOf(request).filter(({ type }) => type === "mcp_list_tools")
      .map(({ server_label }) => asString(server_label)),
  );

/** The thread of the first gateway item that the client sent back. */
export const threadOf = (request: ResponseRequest): string | undefined =>
  itemsOf(request).map(({ id }) => threadOfId(asString(id))).find(Boolean);
