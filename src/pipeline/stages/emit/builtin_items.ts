import { argumentsOf } from "../../../domain/conversation/context.ts";
import type { JsonObject } from "../../../domain/json.ts";
import type { BuiltinCall } from "../../../domain/tools/builtins/builtin.ts";
import {
  type BuiltinUse,
  resolvedArguments,
  subjectOf,
} from "../../../domain/tools/builtins/use.ts";
import type { Job } from "../../job.ts";
import type { EventWriter } from "./event_writer.ts";
import type { OpenCall } from "./tool_items.ts";

/** The lifecycle of any built-in tool's item. What differs between them is in their table. */
export const openBuiltinCall = (writer: EventWriter, use: BuiltinUse, job: Job): OpenCall => {
  const { builtin } = use;
  const { itemType: type } = builtin;
  let fromModel: JsonObject = {};

  let previews = 0;

  const callAs = (itemId: string): BuiltinCall => ({
    itemId,
    subject: subjectOf(use, fromModel),
    args: resolvedArguments(use, fromModel),
    include: job.request.include ?? [],
    baseUrl: job.baseUrl,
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
        !job.client.neverFailed?.includes(type);
      if (!failed) writer.send({ type: `response.${type}.completed`, ...place });
      const id = place.item_id;
      const status = failed ? "failed" : "completed";
      writer.finish(place, { id, type, status, ...builtin.done(callAs(id), finished) });
    },
  };
};
