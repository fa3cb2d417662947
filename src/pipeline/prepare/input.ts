import { Either } from "effect";
import { type Context, type Entry, textPart } from "../../domain/context.ts";
import { RequestError } from "../../domain/errors.ts";
import { roundOfId, threadOfId } from "../../domain/ids.ts";
import { asString, type JsonObject } from "../../domain/json.ts";
import { quote } from "../../domain/text.ts";
import type { ResponseRequest } from "../../domain/wire/request.ts";
import { type ItemReading, readItem } from "./input_item.ts";

export const itemsOf = ({ input }: ResponseRequest): ReadonlyArray<JsonObject> =>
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
  // A gateway call comes back with its result, which must wait for the rest of the model's turn.
  const held: Array<Entry> = [];
  let heldRound: string | undefined;
  const endTurn = () => {
    for (const result of held.splice(0)) context.push(result);
  };

  for (const [position, item] of itemsOf(request).entries()) {
    const entries = readItem(item, position, reading);
    if (Either.isLeft(entries)) return entries;
    // Some clients drop a function call's id, and with it the round. An output is never of one.
    const round = item.type === "function_call_output"
      ? undefined
      : roundOfId(asString(item.id)) ?? (item.type === "function_call" ? heldRound : undefined);
    if (round === undefined || round !== heldRound) endTurn();
    heldRound = round;
    for (const entry of entries.right) {
      if (entry._tag === "Call") called.add(entry.callId);
      if (entry._tag === "Result" && !called.has(entry.callId)) {
        return Either.left(noSuchCall(entry.callId, position));
      }
      (entry._tag === "Result" ? held : context).push(entry);
    }
  }
  endTurn();
  return context.length > 0 ? Either.right(context) : Either.left(
    new RequestError({
      code: "missing_required_parameter",
      param: "input",
      message: "Invalid 'input': it holds nothing for the model to read.",
    }),
  );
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
