// Some clients keep a whole response as one message with a list of calls. LangChain sends the
// message back first, so the model would read its answer before the results that it came from.
import { Array, Order } from "effect";
import type { InputItem } from "../../../domain/conversation/history.ts";
import { roundOfId } from "../../../domain/ids.ts";
import { asArray, asString } from "../../../domain/json.ts";

type Items = ReadonlyArray<InputItem>;

/** Puts the items of each response back in the order in which they happened. */
export const inOriginalOrder = (items: Items): Items => {
  if (!items.some(isServerCall)) return items;
  const runs: Array<Array<InputItem>> = [];
  items.forEach((given, at) => {
    const previous = items[at - 1];
    if (!(previous && isOutput(previous) && isOutput(given))) runs.push([]);
    runs.at(-1)?.push(given);
  });
  return runs.flatMap((run, at) => sortByRound(run, runs[at + 1]?.[0]));
};

const isMessage = ({ item }: InputItem) => item.role === "assistant";

const isCall = ({ item }: InputItem) => asString(item.type).endsWith("_call");

/** Such an item holds its own result. */
const isServerCall = (given: InputItem) => isCall(given) && given.item.call_id == null;

const isOutput = (given: InputItem) =>
  isMessage(given) || isCall(given) ||
  ["reasoning", "mcp_list_tools", "mcp_approval_request"].includes(asString(given.item.type));

const originOf = ({ item }: InputItem) => roundOfId(asString(item.id));

/** `output` is all that the model made between two inputs, and `next` is the later input. */
const sortByRound = (output: Items, next: InputItem | undefined): Items => {
  const calls = output.filter(isServerCall);
  const responses = new Set(output.flatMap((given) => originOf(given)?.response ?? []));
  if (calls.length === 0 || responses.size > 1) return output;

  const rounds = Array.dedupeAdjacent(calls.map((call) => originOf(call)?.round ?? 0));
  const lastRound = (rounds.at(-1) ?? 0) + 1;
  const allRounds = [...rounds, lastRound];
  const ranked = isMerged(output, next)
    ? output.flatMap((given) => {
      if (isMessage(given) && !originOf(given)) return splitMessage(given, allRounds);
      return [{ given, round: originOf(given)?.round ?? (isServerCall(given) ? 0 : lastRound) }];
    })
    // An item with no id of ours stays behind the one before it.
    : Array.mapAccum(output, 0, (previous, given) => {
      const round = originOf(given)?.round ?? previous;
      return [round, { given, round }];
    })[1];
  const byRound = Order.mapInput(Order.number, ({ round }: { round: number }) => round);
  return Array.sort(ranked, byRound).map(({ given }) => given);
};

/**
 * Whether a message that has lost its id came after the calls that now follow it. A response that
 * ran to its end cannot stop at a result, so nothing else explains that order.
 */
const isMerged = (output: Items, next: InputItem | undefined): boolean => {
  const firstCall = output.findIndex(isServerCall);
  const [before, after] = Array.splitAt(output, firstCall);
  const lastCall = after.findLast(isServerCall);
  const lastRound = (lastCall && originOf(lastCall)?.round) ?? 0;
  const endsAtResult = after.every((given) =>
    isServerCall(given) ||
    // Reasoning from the same round is a seal, which a client has kept in its place.
    (given.item.type === "reasoning" && (originOf(given)?.round ?? lastRound) !== lastRound) ||
    (given.item.type === "reasoning" && given !== after.at(-1))
  );
  const wasCutOff = ["incomplete", "in_progress", "calling"].includes(
    asString(lastCall?.item.status),
  );
  if (!endsAtResult || wasCutOff) return false;

  const clientCalls = before.filter(isCall);
  if (clientCalls.length > 0) {
    const inSameRound = new Set(lastCall?.memo?.clientCalls.map(({ callId }) => callId));
    return !clientCalls.some((call) =>
      inSameRound.has(asString(call.item.call_id)) || originOf(call)?.round === lastRound
    );
  }
  const [message, ...others] = before.filter(isMessage);
  const isPreamble = message?.item.phase === "commentary" &&
    asArray(message.item.content).length <= 1;
  return others.length === 0 && !isPreamble && next?.item.role !== undefined;
};

/** Each part of a merged message was a message of its own. The last one is from the last round. */
const splitMessage = (given: InputItem, rounds: ReadonlyArray<number>) => {
  const parts = asArray(given.item.content);
  if (parts.length <= 1) return [{ given, round: rounds.at(-1) ?? 0 }];
  // If there are more parts than rounds, the first round gets those that are left over.
  const used = rounds.slice(-parts.length);
  const extra = parts.length - used.length;
  return used.map((round, at) => {
    const content = parts.slice(at === 0 ? 0 : extra + at, extra + at + 1);
    const item = { ...given.item, phase: undefined, content };
    // Its outline was already whole. Loading the stored item would give each round all the parts.
    return { given: { ...given, item, partial: undefined }, round };
  });
};
