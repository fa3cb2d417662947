// Builds a response from its events.
import { asArray, asObject, asString, type JsonObject } from "../../../../domain/json.ts";
import type { ResponseEvent } from "../../../../domain/responses/events.ts";
import type { OutputItem } from "../../../../domain/responses/items.ts";
import type { ResponseObject } from "../../../../domain/responses/response.ts";

type ItemEvent = Extract<ResponseEvent, { readonly item_id: string }>;

export const isRunning = ({ status }: Pick<ResponseObject, "status">): boolean =>
  status === "queued" || status === "in_progress";

/** Reports the response as it stands, once a frame. Rejects if it is never seen to end. */
export const follow = async (
  events: AsyncIterable<ResponseEvent>,
  report: (response: ResponseObject) => void,
): Promise<void> => {
  let response: ResponseObject | undefined;
  let problem = "The stream stopped before the response had ended.";
  let frame = 0;
  const flush = () => response && report(response);
  try {
    for await (const event of events) {
      if (event.type === "error") problem = event.message;
      response = "response" in event ? event.response : response && withEvent(response, event);
      cancelAnimationFrame(frame);
      frame = requestAnimationFrame(flush);
    }
  } finally {
    cancelAnimationFrame(frame);
    flush();
  }
  if (response === undefined || isRunning(response)) throw new Error(problem);
};

const withEvent = (response: ResponseObject, event: ResponseEvent): ResponseObject => {
  if (!("output_index" in event)) return response;
  const output = [...response.output];
  const item = asObject(output[event.output_index]);
  output[event.output_index] = "item" in event
    ? event.item
    : { ...item, ...changeBy(event, item) } as OutputItem;
  return { ...response, output };
};

const changeBy = (event: ItemEvent, item: JsonObject): JsonObject => {
  if ("content_index" in event) {
    return { content: withPart(item.content, event.content_index, event) };
  }
  if ("summary_index" in event) {
    return { summary: withPart(item.summary, event.summary_index, event) };
  }
  if ("arguments" in event) return { arguments: event.arguments };
  if ("code" in event) return { code: event.code };
  if ("partial_image_b64" in event) return { result: event.partial_image_b64 };
  // A call's item is done only after those before it, but this says so at once.
  const status = /\.(completed|failed)$/.exec(event.type)?.[1];
  return status === undefined ? {} : { status };
};

const withPart = (before: unknown, index: number, event: ItemEvent) => {
  const parts = [...asArray(before)];
  if ("part" in event) parts[index] = event.part;
  if ("delta" in event) {
    const part = asObject(parts[index]);
    const field = part.type === "refusal" ? "refusal" : "text";
    parts[index] = { ...part, [field]: asString(part[field]) + event.delta };
  }
  return parts;
};
