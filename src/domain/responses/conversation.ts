// The request bodies of the Conversations API.
import { Either, Schema } from "effect";
import type { RequestError } from "../errors.ts";
import type { JsonObject } from "../json.ts";
import { decodeField } from "./decode_field.ts";
import { AnyObject, maybe, Metadata, Typed } from "./fields.ts";
import {
  InputApprovalResponse,
  InputFunctionCall,
  InputFunctionOutput,
  InputMcpCall,
  InputMessage,
  InputReasoning,
  typeOfItem,
} from "./input.ts";

const Items = Schema.Array(AnyObject).pipe(
  Schema.maxItems(20, { identifier: "array_above_max_length", description: "at most 20 items" }),
);

export const NewConversation = Schema.Struct({ metadata: maybe(Metadata), items: maybe(Items) });
export const ConversationUpdate = Schema.Struct({ metadata: Schema.NullOr(Metadata) });
export const NewItems = Schema.Struct({ items: Items });

const ITEM_SCHEMAS = new Map<string, Schema.Schema.AnyNoContext>([
  ["message", InputMessage],
  ["reasoning", InputReasoning],
  ["function_call", InputFunctionCall],
  ["function_call_output", InputFunctionOutput],
  ["mcp_call", InputMcpCall],
  ["mcp_approval_response", InputApprovalResponse],
]);

/** Rejects a malformed item when it is added. Once stored, it would fail every later request. */
export const checkItem = (item: JsonObject, index: number): Either.Either<void, RequestError> => {
  const schema: Schema.Schema.AnyNoContext = ITEM_SCHEMAS.get(typeOfItem(item)) ?? Typed;
  return Either.map(decodeField(schema, item, ["items", index]), () => undefined);
};
