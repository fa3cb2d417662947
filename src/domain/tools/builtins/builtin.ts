import type { JsonObject } from "../../json.ts";
import type { ResponseEvent } from "../../responses/events.ts";
import type { HostedType } from "../../responses/items.ts";
import type { ToolResult } from "../result.ts";
import type { SpooledResult } from "../spooled_result.ts";

/** One of OpenAI's hosted tools, described so that any MCP tool can stand in for it. */
export interface Builtin {
  /** Its key in `builtinTools`, and the function name that the model sees. */
  readonly name: string;
  /** The `type`s under which a request asks for it. */
  readonly toolTypes: RegExp;
  readonly description: string;
  /** The name of its main argument, such as `prompt`. */
  readonly subject: string;
  /** The fields of the request's tool that override the model's arguments. */
  readonly parameters: ReadonlyArray<string>;
  /** Arguments to take from the top of the request when the model gives none. */
  readonly fromRequest?: ReadonlyArray<string>;

  readonly itemType: HostedType;
  readonly idPrefix: string;
  /** The event that says the tool has started. */
  readonly running: Extract<ResponseEvent["type"], `${string}ing`>;
  /** Whether the subject is sent in `code` events before the tool starts. */
  readonly streamsCode?: boolean;
  /** The item's own fields when it is added. */
  readonly added: (call: BuiltinCall) => JsonObject;
  /** The same when it is done. `finished` is absent if the call never ran to its end. */
  readonly done: (call: BuiltinCall, finished?: FinishedCall) => JsonObject;

  /** Whether a payload can be the tool's own report of an error. By default any can. */
  readonly mayReportError?: (payload: unknown) => boolean;
  /** Splits a result into the fields for the item and the result that the model sees. */
  readonly interpret?: (result: ToolResult, payloads: ReadonlyArray<unknown>) => Interpreted;
  /** The fields of a `partial_image` event, if a progress notification holds one. */
  readonly preview?: (progress: JsonObject) => Preview | undefined;
  /** What the model is shown of an item that the client sends back. */
  readonly replay: (item: JsonObject) => { readonly subject: string; readonly result: string };
}

export interface BuiltinCall {
  readonly itemId: string;
  /** The value of the `subject` argument. Empty until the model has written it. */
  readonly subject: string;
  /** The arguments under OpenAI's names, with the request's overrides. */
  readonly args: JsonObject;
  /** The request's `include`. */
  readonly include: ReadonlyArray<string>;
  readonly baseUrl: string;
}

export interface Interpreted {
  readonly result: ToolResult;
  /** Fields for `done` to put in the item. The model never sees them. */
  readonly found?: JsonObject;
  /** An image that `found` holds. If the client has no room for it, `done` is to link to it. */
  readonly image?: { readonly base64: string; readonly mimeType: string };
}

export interface FinishedCall {
  readonly result: SpooledResult;
  readonly found?: JsonObject;
}

export interface Preview {
  readonly partial_image_b64: string;
  readonly output_format: string;
  readonly size?: string;
}
