// The events of the items that the gateway adds: listings, approval requests and its tool calls.
import { argumentsOf, type Call, type ToolName } from "../../../domain/conversation/context.ts";
import type { JsonObject } from "../../../domain/json.ts";
import { errorText } from "../../../domain/responses/input.ts";
import type { OutputItem } from "../../../domain/responses/items.ts";
import type { BuiltinCall, FinishedCall, Preview } from "../../../domain/tools/builtins/builtin.ts";
import {
  type BuiltinUse,
  mainArgument,
  resolvedArguments,
} from "../../../domain/tools/builtins/use.ts";
import type { ListedTool } from "../../../domain/tools/mcp_server.ts";
import { namesInResult } from "../../../domain/tools/search/history.ts";
import {
  searchCallItem,
  searchOutputItem,
  toDeclarations,
} from "../../../domain/tools/search/items.ts";
import type { ToolSearch } from "../../../domain/tools/toolset.ts";
import { clientView } from "../../../domain/tools/client_view.ts";
import { resultText } from "../../../domain/tools/spooled_result.ts";
import type { GatewayCall } from "../../events.ts";
import type { PreparedRequest } from "../../job.ts";
import type { EventWriter, ItemPosition } from "./event_writer.ts";

export interface OpenListing {
  /** Without tools, or with an error, closes the listing as failed. */
  readonly close: (tools?: ReadonlyArray<ListedTool>, error?: string) => void;
}

export const openListing = (writer: EventWriter, server_label: string): OpenListing => {
  const item = (id: string, tools: ReadonlyArray<ListedTool> = [], error?: string): OutputItem => ({
    id,
    type: "mcp_list_tools",
    server_label,
    tools: tools.map(({ name, description, inputSchema, readOnly }) => ({
      name,
      description,
      input_schema: inputSchema,
      annotations: { read_only: readOnly },
    })),
    ...(error !== undefined && { error }),
  });
  const position = writer.add("mcpl", (id) => item(id));
  writer.send({ type: "response.mcp_list_tools.in_progress", ...position });
  return {
    close: (tools, error) => {
      const status = tools && error === undefined ? "completed" : "failed";
      writer.send({ type: `response.mcp_list_tools.${status}`, ...position });
      writer.finish(position, item(position.item_id, tools, error));
    },
  };
};

export interface OpenCall {
  readonly id: string;
  /** A search for tools changes nothing, so a client may retry after one. */
  readonly isSearch?: boolean;
  readonly ready: (call: Call) => void;
  readonly started?: () => void;
  readonly preview?: (preview: Preview) => void;
  /** Without a result, closes the call as cut off. */
  readonly close: (finished?: FinishedCall) => void;
}

/** Opens the item that shows a call to the client. */
export const openCall = (
  writer: EventWriter,
  { tool, approvalId }: Pick<GatewayCall, "tool" | "approvalId">,
  prepared: PreparedRequest,
): OpenCall => {
  const { use, search } = tool;
  if (use) return openBuiltinCall(writer, use, prepared);
  const call = search?.hasServerSearch
    ? openToolSearch(writer, search)
    : openMcpCall(writer, tool, prepared, approvalId);
  return { ...call, isSearch: search !== undefined };
};

const openMcpCall = (
  writer: EventWriter,
  { label, name }: ToolName,
  { baseUrl, client }: PreparedRequest,
  approvalId?: string,
): OpenCall => {
  let args: string | undefined;
  const item = (id: string) =>
    ({
      id,
      type: "mcp_call",
      status: "in_progress",
      server_label: label,
      name,
      arguments: args ?? "",
      approval_request_id: approvalId ?? null,
      output: null,
      error: null,
    }) as const;
  const position = writer.add("mcp", item);
  writer.send({ type: "response.mcp_call.in_progress", ...position });

  const ready = (delta: string) => {
    args = delta;
    if (delta !== "") {
      writer.send({ type: "response.mcp_call_arguments.delta", ...position, delta });
    }
    writer.send({ type: "response.mcp_call_arguments.done", ...position, arguments: args });
  };
  return {
    id: position.item_id,
    ready: (call) => ready(call.arguments),
    close: (finished) => {
      if (args === undefined) ready("");
      if (finished === undefined) {
        writer.finish(position, { ...item(position.item_id), status: "incomplete" });
        return;
      }
      const view = clientView(finished.result, baseUrl);
      const status = view.error === null ? "completed" : "failed";
      writer.send({ type: `response.mcp_call.${status}`, ...position });
      const fields = view.error && client.errorsAsOutput ? { output: errorText(view.error) } : view;
      writer.finish(position, { ...item(position.item_id), status, ...fields });
    },
  };
};

/** OpenAI shows a search as two items: the call, and then the tools that it has loaded. */
const openToolSearch = (writer: EventWriter, search: ToolSearch): OpenCall => {
  const callAt = writer.add("tsc", (id) => searchCallItem(id, "in_progress"));
  let outputAt: ItemPosition | undefined;

  return {
    id: callAt.item_id,
    ready: (call) => {
      writer.finish(callAt, searchCallItem(callAt.item_id, "completed", argumentsOf(call)));
      outputAt = writer.add("tso", (id) => searchOutputItem(id, "in_progress"));
    },
    close: (finished) => {
      if (outputAt === undefined) {
        writer.finish(callAt, searchCallItem(callAt.item_id, "incomplete"));
        return;
      }
      const names = finished ? namesInResult(resultText(finished.result)) : [];
      const tools = toDeclarations(names.flatMap((name) => search.tools.get(name) ?? []));
      const status = finished ? "completed" : "incomplete";
      writer.finish(outputAt, searchOutputItem(outputAt.item_id, status, tools));
    },
  };
};

/** Returns the id that the client is to answer with. */
export const addApprovalRequest = (writer: EventWriter, { tool, call }: GatewayCall): string =>
  writer.addDone("mcpr", (id) => ({
    id,
    type: "mcp_approval_request",
    server_label: tool.label,
    name: tool.name,
    arguments: call.arguments,
  }));

/** Opens the item of any built-in tool. What differs between the tools is in `BUILTINS`. */
const openBuiltinCall = (
  writer: EventWriter,
  use: BuiltinUse,
  prepared: PreparedRequest,
): OpenCall => {
  const { builtin } = use;
  const { itemType: type } = builtin;
  let modelArgs: JsonObject = {};
  let previews = 0;

  const callAs = (itemId: string): BuiltinCall => ({
    itemId,
    subject: mainArgument(use, modelArgs),
    args: resolvedArguments(use, modelArgs),
    include: prepared.request.include ?? [],
    baseUrl: prepared.baseUrl,
  });
  const position = writer.add(
    builtin.idPrefix,
    (id) => ({ id, type, status: "in_progress", ...builtin.added(callAs(id)) }),
  );
  writer.send({ type: `response.${type}.in_progress`, ...position });

  return {
    id: position.item_id,
    ready: (call) => {
      modelArgs = argumentsOf(call) ?? {};
      if (!builtin.streamsCode) return;
      const code = mainArgument(use, modelArgs);
      writer.send({ type: "response.code_interpreter_call_code.delta", ...position, delta: code });
      writer.send({ type: "response.code_interpreter_call_code.done", ...position, code });
    },
    started: () => writer.send({ type: builtin.running, ...position }),
    preview: (fields) => {
      const event = { ...fields, ...position, partial_image_index: previews++ };
      writer.send({ ...event, type: "response.image_generation_call.partial_image" });
    },
    close: (finished) => {
      // These items have no `failed` event, and an image has no `incomplete` status.
      const failed = (finished === undefined || finished.result.failure !== undefined) &&
        !prepared.client.neverFailed?.includes(type);
      if (!failed) writer.send({ type: `response.${type}.completed`, ...position });
      const id = position.item_id;
      const status = failed ? "failed" : "completed";
      writer.finish(position, { id, type, status, ...builtin.done(callAs(id), finished) });
    },
  };
};
