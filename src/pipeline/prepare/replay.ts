// Gateway calls that a client sends back, as the call and the result that the model had.
import { type Call, type Entry, textPart } from "../../domain/conversation/context.ts";
import type { SaveFullText } from "../../domain/conversation/cut.ts";
import { callIdOfItem } from "../../domain/ids.ts";
import { asArray, asObject, asString, type JsonObject } from "../../domain/json.ts";
import { withoutBase64 } from "../../domain/media/base64_runs.ts";
import type { InputMcpCall } from "../../domain/responses/input.ts";
import type { Builtin } from "../../domain/tools/builtins/builtin.ts";
import { aliasOf, builtinAlias } from "../../domain/tools/names.ts";
import { truncateText } from "../../domain/tools/text_budget.ts";
import { CALL_FAILED, EMPTY_RESULT } from "../../domain/tools/views.ts";

export interface ReplayOptions {
  /** The names of the client's own functions, which no alias may take. */
  readonly clientNames: ReadonlySet<string>;
  readonly textBudget: number;
  readonly saveFullText: SaveFullText;
}

export const replayMcpCall = (
  item: typeof InputMcpCall.Type,
  position: number,
  replaying: ReplayOptions,
): ReadonlyArray<Entry> => {
  const { output, error } = item;
  const target = { label: item.server_label, name: item.name };
  const call = { name: aliasOf(target, replaying.clientNames), arguments: item.arguments, target };
  const text = error != null ? errorText(error) : output ?? "[This result is not available.]";
  return exchange(item.id ?? String(position), call, text, error != null, replaying);
};

export const replayBuiltinCall = (
  builtin: Builtin,
  item: JsonObject,
  position: number,
  replaying: ReplayOptions,
): ReadonlyArray<Entry> => {
  const { subject, result } = builtin.replay(item);
  const call = {
    name: builtinAlias(builtin.name, replaying.clientNames),
    arguments: JSON.stringify({ [builtin.subject]: subject }),
  };
  const itemId = asString(item.id) || String(position);
  return exchange(itemId, call, result, item.status === "failed", replaying);
};

const exchange = (
  itemId: string,
  call: Omit<Call, "_tag" | "callId">,
  text: string,
  failed: boolean,
  { textBudget, saveFullText }: ReplayOptions,
): ReadonlyArray<Entry> => {
  const callId = callIdOfItem(itemId);
  const whole = withoutBase64(text) || EMPTY_RESULT.text;
  const room = textBudget - (failed ? CALL_FAILED.text.length + 1 : 0);
  const shown = Buffer.byteLength(whole) > room
    ? truncateText(whole, room, saveFullText(whole))
    : whole;
  return [
    { _tag: "Call", callId, ...call },
    { _tag: "Result", callId, parts: [...(failed ? [CALL_FAILED] : []), textPart(shown)] },
  ];
};

const errorText = (error: string | JsonObject): string =>
  typeof error === "string" ? error : asString(error.message) ||
    asArray(error.content).map((block) => asString(asObject(block).text)).join("\n");
