// The lifecycles of the items that stand for MCP servers' work.
import { argumentsOf, type Call, type ToolName } from "../../../domain/conversation/context.ts";
import type { JsonObject } from "../../../domain/json.ts";
import type { OutputItem } from "../../../domain/responses/items.ts";
import type { BuiltinCall, FinishedCall, Preview } from "../../../domain/tools/builtins/builtin.ts";
import {
  type BuiltinUse,
  resolvedArguments,
  subjectOf,
} from "../../../domain/tools/builtins/use.ts";
import type { ListedTool } from "../../../domain/tools/mcp_server.ts";
import { clientView } from "../../../domain/tools/views.ts";
import type { PreparedRequest } from "../../job.ts";
import type { EventWriter } from "./event_writer.ts";

export interface OpenListing {
  /** Without tools, closes the listing as failed. */
  readonly close: (tools?: ReadonlyArray<ListedTool>) => void;
}

export const openListing = (writer: EventWriter, server_label: string): OpenListing => {
  const item = (id: string, tools: ReadonlyArray<ListedTool> = []): OutputItem => ({
    id,
    type: "mcp_list_tools",
    server_label,
    tools: tools.map(({ name, description, inputSchema, readOnly }) => ({
      name,
      description,
      input_schema: inputSchema,
      annotations: { read_only: readOnly },
    })),
  });
  const place = writer.add("mcpl", item);
  writer.send({ type: "response.mcp_list_tools.in_progress", ...place });
  return {
    close: (tools) => {
      writer.send({ type: `response.mcp_list_tools.${tools ? "completed" : "failed"}`, ...place });
      writer.finish(place, item(place.item_id, tools));
    },
  };
};

export interface OpenCall {
  readonly id: string;
  readonly ready: (call: Call) => void;
  readonly started?: () => void;
  readonly preview?: (preview: Preview) => void;
  /** Without a result, closes the call as cut off. */
  readonly close: (finished?: FinishedCall) => void;
}

export const openMcpCall = (
  writer: EventWriter,
  { label, name }: ToolName,
  baseUrl: string,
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
  const place = writer.add("mcp", item);
  writer.send({ type: "response.mcp_call.in_progress", ...place });

  const ready = (delta: string) => {
    args = delta;
    if (delta !== "") writer.send({ type: "response.mcp_call_arguments.delta", ...place, delta });
    writer.send({ type: "response.mcp_call_arguments.done", ...place, arguments: args });
  };
  return {
    id: place.item_id,
    ready: (call) => ready(call.arguments),
    close: (finished) => {
      if (args === undefined) ready("");
      if (finished === undefined) {
        writer.finish(place, { ...item(place.item_id), status: "incomplete" });
        return;
      }
      const view = clientView(finished.result, baseUrl);
      const status = view.error === null ? "completed" : "failed";
      writer.send({ type: `response.mcp_call.${status}`, ...place });
      writer.finish(place, { ...item(place.item_id), status, ...view });
    },
  };
};

/** Gives the id by which it is to be answered. */
export const addApprovalRequest = (
  writer: EventWriter,
  { label, name }: ToolName,
  args: string,
): string => {
  const item = (id: string): OutputItem => ({
    id,
    type: "mcp_approval_request",
    server_label: label,
    name,
    arguments: args,
  });
  const place = writer.add("mcpr", item);
  writer.finish(place, item(place.item_id));
  return place.item_id;
};

/** The lifecycle of any built-in tool's item. What differs between them is in their table. */
export const openBuiltinCall = (
  writer: EventWriter,
  use: BuiltinUse,
  prepared: PreparedRequest,
): OpenCall => {
  const { builtin } = use;
  const { itemType: type } = builtin;
  let fromModel: JsonObject = {};

  let previews = 0;

  const callAs = (itemId: string): BuiltinCall => ({
    itemId,
    subject: subjectOf(use, fromModel),
    args: resolvedArguments(use, fromModel),
    include: prepared.request.include ?? [],
    baseUrl: prepared.baseUrl,
  });
  const place = writer.add(
    builtin.idPrefix,
    (id) => ({ id, type, status: "in_progress", ...builtin.added(callAs(id)) }),
  );
  writer.send({ type: `response.${type}.in_progress`, ...place });

  return {
    id: place.item_id,
    ready: (call) => {
      fromModel = argumentsOf(call) ?? {};
      if (!builtin.streamsCode) return;
      const code = subjectOf(use, fromModel);
      writer.send({ type: "response.code_interpreter_call_code.delta", ...place, delta: code });
      writer.send({ type: "response.code_interpreter_call_code.done", ...place, code });
    },
    started: () => writer.send({ type: builtin.running, ...place }),
    preview: (fields) => {
      const event = { ...fields, ...place, partial_image_index: previews++ };
      writer.send({ ...event, type: "response.image_generation_call.partial_image" });
    },
    close: (finished) => {
      // These items have no `failed` event, and an image has no `incomplete` status.
      const failed = (finished === undefined || finished.result.failure !== undefined) &&
        !prepared.client.neverFailed?.includes(type);
      if (!failed) writer.send({ type: `response.${type}.completed`, ...place });
      const id = place.item_id;
      const status = failed ? "failed" : "completed";
      writer.finish(place, { id, type, status, ...builtin.done(callAs(id), finished) });
    },
  };
};
