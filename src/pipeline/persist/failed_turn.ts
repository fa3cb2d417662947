// A turn that fails after a call has run still joins its conversation, up to its last call. If it
// did not, the next turn's model would know nothing of the calls, and would make them again.
import type { HistoryItem } from "../../domain/conversation/history.ts";
import { asString } from "../../domain/json.ts";
import type { ResponseEvent } from "../../domain/responses/events.ts";
import { BUILTINS } from "../../domain/tools/builtins/table.ts";
import type { TurnInConversation } from "../../services/store/contract.ts";

type Items = ReadonlyArray<HistoryItem>;

/** What a failed turn adds to its conversation. It adds nothing if `ran` is true of no item. */
export const partToKeep = (
  turn: TurnInConversation,
  output: Items,
  ran: (entry: HistoryItem) => boolean,
): TurnInConversation | undefined => {
  const calls = output.filter(ran);
  if (calls.length === 0) return undefined;
  const kept = output.slice(0, output.findLastIndex(ran) + 1).filter((entry) =>
    ran(entry) || !isLeftOpen(entry)
  );
  // Approved calls run before the model is asked. An input that it has not accepted may be the
  // reason for the failure, and would then fail every later turn too.
  const input = calls.some(({ item }) => item.approval_request_id == null);
  return { ...turn, only: { input, output: kept.map(({ item }) => asString(item.id)) } };
};

/** Whether an item was cut off, or asks for something that no client gives to a failed response. */
const isLeftOpen = ({ item }: HistoryItem): boolean =>
  item.status === "incomplete" || item.call_id != null || item.type === "mcp_approval_request";

/** Whether a call of a response that is still in this process has been sent to its tool. */
export const hasRun = ({ item, memo }: HistoryItem): boolean =>
  memo?.exchanges.some(({ id, unsent }) => id === item.id && !unsent) ?? false;

/** The same for a response whose process has died, of which only the events are known. */
export const mayHaveRun = ({ item }: HistoryItem): boolean =>
  item.type === "mcp_call"
    ? item.arguments !== ""
    : BUILTINS.some(({ itemType }) => itemType === item.type);

/**
 * Whether an event is needed to rebuild a turn's items if its process dies. What the model streams
 * is not, since its items are whole before any call runs.
 */
export const describesItem = (event: ResponseEvent): boolean =>
  "output_index" in event && !("content_index" in event) && !("summary_index" in event) &&
  !STREAMED.has(event.type);

const STREAMED: ReadonlySet<ResponseEvent["type"]> = new Set(
  [
    "response.function_call_arguments.delta",
    "response.custom_tool_call_input.delta",
    "response.image_generation_call.partial_image",
  ] as const,
);
