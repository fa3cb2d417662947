// A Chat message has no place for the tool rounds, cuts and signatures behind an answer. Sluice
// remembers those items by the keys of the conversation, and puts them back on later turns.
//
// The entry under an answer's exact key holds its items. The one under its loose key only points
// to that, with the exact key as its fingerprint. Answers with nothing hidden get entries too, so
// that a conversation which looks like another is not given the other's items.
//
// An answer that is stopped or breaks off has no text to be known by. Its tool rounds are kept under
// the key of its question, for a client that goes on from there.
import { Array, Effect } from "effect";
import type { Caller } from "../../../domain/caller.ts";
import { digestOfJson } from "../../../domain/canonical_json.ts";
import type { Settings } from "../../../domain/config/schema.ts";
import { settingsFor } from "../../../domain/config/tenants.ts";
import { isReasoningWithoutText } from "../../../domain/conversation/sealed.ts";
import type { StoreError } from "../../../domain/errors.ts";
import { threadOfId } from "../../../domain/ids.ts";
import { asString, type JsonObject } from "../../../domain/json.ts";
import type { OutputItem } from "../../../domain/responses/items.ts";
import type { ResponseObject } from "../../../domain/responses/response.ts";
import { forwardedHeaders } from "../../../pipeline/persist/retries/identity.ts";
import { Config } from "../../../services/config.ts";
import { textCacheOf } from "../../../services/history_cache.ts";
import type { Answer, AnswerStore } from "../../../services/store/contract.ts";
import { RecentAnswers } from "../../../services/store/recent_answers.ts";
import { Store } from "../../../services/store/store.ts";
import { messageOf, toToolCall } from "./completion.ts";
import { digestOfToolCall, firstKeys, type Keys, keysAfter, unfinishedKey } from "./keys.ts";
import type { ChatRequest, Message } from "./request.ts";
import { type ItemsByMessage, toCallItem, toItems } from "./translate.ts";

/** What Sluice remembers of one request's conversation. */
export interface Memory {
  /** Whether the response is to be stored, and remembered in the store. */
  readonly isStored: boolean;
  /** The request's messages as items, with those that each answer was made from in its place. */
  readonly recall: Effect.Effect<ItemsByMessage, StoreError>;
  /** A failure is only logged, since the client would otherwise lose the answer as well. */
  readonly remember: (response: ResponseObject) => Effect.Effect<void>;
  /** The same for a response that the client did not get to its end, with the items that it had. */
  readonly rememberUnfinished: (response: ResponseObject) => Effect.Effect<void>;
}

export const memoryOf = Effect.fnUntraced(function* (
  request: ChatRequest,
  { tenant, headers }: Required<Caller>,
): Effect.fn.Return<Memory, never, Config | Store> {
  const { messages, user, safety_identifier, prompt_cache_key } = request;
  const settings = settingsFor(tenant)(yield* Config);
  const recent = (yield* RecentAnswers).forTenant(tenant);
  const stored = request.store ? (yield* Store).forTenant(tenant).answers : undefined;
  const texts = yield* textCacheOf(tenant);

  const owner = [forwardedHeaders(headers, settings), user, safety_identifier, prompt_cache_key];
  const [last, keys] = Array.mapAccum(messages, firstKeys([tenant, owner]), (before, message) => {
    const after = keysAfter(before, message, texts);
    const own = message.role === "assistant" ? after : undefined;
    return [after, { own, unfinished: unfinishedKey(before) }];
  });

  const find = (ids: ReadonlyArray<string>) =>
    Effect.map(
      Effect.all([recent.find(ids), stored?.find(ids) ?? Effect.succeed([])]),
      ([inProcess, inStore]) => new Map([...inProcess, ...inStore]),
    );

  const put = ({ id }: ResponseObject, ...answers: ReadonlyArray<readonly [string, Answer]>) =>
    Effect.catchAll(
      (stored ?? recent).put(new Map(answers), id),
      ({ message }) => Effect.logWarning(`Response ${id} is not remembered. ${message}`),
    );

  const rememberUnfinished = (response: ResponseObject) => {
    // Whole items and not references, since the store may not have them yet.
    const items = response.output.filter((item) =>
      isGatewayCall(item) || isReasoningWithoutText(item)
    );
    return items.some(isGatewayCall)
      ? put(response, [unfinishedKey(last), {
        fingerprint: fingerprintOf(response, settings),
        items,
      }])
      : Effect.void;
  };

  const remember = (response: ResponseObject) => {
    const message = messageOf(response);
    const { exact, loose } = keysAfter(last, message, texts);
    return Effect.zipRight(
      put(
        response,
        [exact, { fingerprint: fingerprintOf(response, settings), items: itemsToKeep(response) }],
        [loose, { fingerprint: exact, items: [] }],
      ),
      // Clients leave an empty answer out of their history.
      message.content === "" ? rememberUnfinished(response) : Effect.void,
    );
  };

  const recall = recallItems(messages, keys, find);
  return { isStored: stored !== undefined, recall, remember, rememberUnfinished };
});

/** The keys of a message that is an answer, and that of an unfinished answer just before it. */
interface MessageKeys {
  readonly own: Keys | undefined;
  readonly unfinished: string;
}

const recallItems = Effect.fnUntraced(function* (
  messages: ReadonlyArray<Message>,
  keys: ReadonlyArray<MessageKeys>,
  find: AnswerStore["find"],
): Effect.fn.Return<ItemsByMessage, StoreError> {
  const found = yield* find(
    keys.flatMap(({ own, unfinished }) => own ? [own.exact, own.loose, unfinished] : [unfinished]),
  );
  const exactKeys = keys.map(({ own }) =>
    own && (found.has(own.exact) ? own.exact : found.get(own.loose)?.fingerprint)
  );
  const others = yield* find(exactKeys.flatMap((key) => key && !found.has(key) ? [key] : []));
  return messages.map((message, at) => {
    const key = exactKeys[at] ?? "";
    const answer = found.get(key) ?? others.get(key);
    if (answer?.items.length) return withEditedCalls(answer.items, message);
    const unfinished = answer ? undefined : found.get(keys[at]?.unfinished ?? "");
    return [...unfinished?.items ?? [], ...toItems(message)];
  });
});

const isGatewayCall = (item: OutputItem): boolean => item.type.endsWith("_call") && !isShown(item);

/** Whether the client's message says all that an item does. */
const isShown = (item: OutputItem): boolean =>
  item.type === "message" ? item.phase === undefined : toToolCall(item) !== undefined;

const itemsToKeep = ({ output, store }: ResponseObject): ReadonlyArray<JsonObject> => {
  const items = output.filter(({ type }) => type !== "mcp_list_tools");
  const isPlain = items.every(isShown) && items.filter(({ type }) => type === "message").length < 2;
  // A stored message may hold more than it shows, such as a call that was refused before it.
  if (isPlain && !store) return [];
  return items.flatMap((item) => {
    // The round's sealed item has the call, and its result as the model saw it.
    if (item.type === "mcp_call" && !store) return [];
    const whole = item.type === "message" ? { ...item, content: item.content.map(plain) } : item;
    const kept = store ? { type: "item_reference", id: item.id } : whole;
    const call = toToolCall(item);
    return [call ? { ...kept, call_digest: digestOfToolCall(call), call_id: call.id } : kept];
  });
};

const plain = ({ logprobs, annotations, ...part }: JsonObject): JsonObject => part;

/** A client that has changed a call, say after a person's review, means the model to see that. */
const withEditedCalls = (items: ReadonlyArray<JsonObject>, message: Message) => {
  const given = message.role === "assistant" ? message.tool_calls ?? [] : [];
  const calls = new Map(given.map((call) => [call.id, call]));
  return items.map(({ call_digest, ...item }) => {
    const call = call_digest === undefined ? undefined : calls.get(asString(item.call_id));
    return call && digestOfToolCall(call) !== call_digest
      ? { ...toCallItem(call), id: item.id }
      : item;
  });
};

/**
 * Two answers with one key may stand for each other if their tools did and gave the same, as after
 * a retry. An item's id also leads to its conversation's own connection, where a server has those.
 */
const fingerprintOf = ({ id, output }: ResponseObject, { mcpServers }: Settings): string => {
  const calls = output.filter(isGatewayCall);
  const isIsolated = calls.length > 0 &&
    Object.values(mcpServers).some(({ isolation }) => isolation === "conversation");
  return digestOfJson([calls.map(({ id, ...call }) => call), isIsolated && threadOfId(id)]);
};
