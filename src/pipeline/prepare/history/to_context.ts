import { Either } from "effect";
import { type Entry, type ModelContext, textPart } from "../../../domain/conversation/context.ts";
import { applyCut, type Cut } from "../../../domain/conversation/cut.ts";
import { RequestError } from "../../../domain/errors.ts";
import { roundOfId } from "../../../domain/ids.ts";
import { asString } from "../../../domain/json.ts";
import { quote } from "../../../domain/text.ts";
import { readItem, type ReadOptions } from "./read_item.ts";
import { type HistoryPiece, itemIdOf } from "./restore.ts";

/** Instructions and the steps of a conversation, as a context. */
export const toContext = (
  instructions: string | null | undefined,
  steps: ReadonlyArray<HistoryPiece>,
  options: ReadOptions,
): Either.Either<ModelContext, RequestError> => {
  let context: Array<Entry> = instructions
    ? [{ _tag: "Message", role: "system", parts: [textPart(instructions)] }]
    : [];
  const called = new Set<string>();
  // A gateway call comes back with its result, which must wait for the rest of the model's turn.
  const held: Array<Entry> = [];
  let turn: RoundKey | undefined;
  const endTurn = () => {
    for (const result of held.splice(0)) context.push(result);
  };

  for (const [index, step] of steps.entries()) {
    if (step._tag === "Cut") {
      endTurn();
      context = [...applyCut(context, step, options.saveFullText)];
      continue;
    }
    const entries = entriesOf(step, index, options);
    if (Either.isLeft(entries)) return entries;
    if (step._tag === "Entries") {
      // These are already in their order.
      endTurn();
      for (const entry of entries.right) {
        if (entry._tag === "Call") called.add(entry.callId);
        context.push(entry);
      }
      continue;
    }
    const next = roundKeyOf(step, turn);
    if (next === undefined || next.round !== turn?.round) endTurn();
    turn = next;

    for (const entry of entries.right) {
      if (entry._tag === "Call") called.add(entry.callId);
      if (entry._tag !== "Result") context.push(entry);
      else if (called.has(entry.callId)) held.push(entry);
      // An inherited output may have had its call deleted, which the client can no longer mend.
      else if (step._tag === "Item" && step.position !== undefined) {
        return Either.left(noSuchCall(entry.callId, step.position));
      }
    }
  }
  endTurn();
  return Either.right(context);
};

/** The round that steps belong to, and the client's calls in it if those are known. */
interface RoundKey {
  readonly round: string;
  readonly beside?: ReadonlyArray<string>;
}

const roundKeyOf = (step: HistoryPiece, current: RoundKey | undefined): RoundKey | undefined => {
  const type = step._tag === "Item" ? asString(step.item.type) : "";
  if (type.endsWith("_output")) return undefined;
  const id = roundOfId(asString(itemIdOf(step)));
  if (id) {
    const round = `${id.response}.${id.round}`;
    if (step._tag === "Exchange") return { round, beside: step.beside };
    return round === current?.round ? current : { round };
  }
  // Some clients drop a call's id, and with it the round.
  const isBeside = step._tag === "Item" && type.endsWith("_call") && step.item.call_id != null &&
    (current?.beside?.includes(asString(step.item.call_id)) ?? true);
  return isBeside ? current : undefined;
};

const entriesOf = (
  step: Exclude<HistoryPiece, Cut>,
  index: number,
  options: ReadOptions,
): Either.Either<ReadonlyArray<Entry>, RequestError> => {
  switch (step._tag) {
    case "Entries":
      return Either.right(step.entries);
    case "Exchange": {
      const { call, result: parts } = step.exchange;
      return Either.right([call, { _tag: "Result", callId: call.callId, parts }]);
    }
    case "Item": {
      const { item, position, opaque } = step;
      return Either.mapBoth(readItem(item, position ?? index, options), {
        onLeft: (error) => position === undefined ? inStoredItem(asString(item.id), error) : error,
        onRight: (entries) =>
          entries.map((entry) => entry._tag === "Call" && opaque ? { ...entry, opaque } : entry),
      });
    }
  }
};

const inStoredItem = (id: string, { code, message }: RequestError) =>
  new RequestError({ code, message: `The earlier item ${quote(id)} cannot be used. ${message}` });

const noSuchCall = (callId: string, position: number) =>
  new RequestError({
    code: "invalid_value",
    param: `input[${position}].call_id`,
    message: `No tool call found for function call output with call_id ${quote(callId)}.`,
  });
