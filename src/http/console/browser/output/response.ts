// Keeps a response up to date, from its events or from the store.
import { asArray, asObject, asString, type JsonObject } from "../../../../domain/json.ts";
import type { ResponseEvent } from "../../../../domain/responses/events.ts";
import type { OutputItem } from "../../../../domain/responses/items.ts";
import type { ResponseObject } from "../../../../domain/responses/response.ts";
import type { Inspection } from "../../contract/responses.ts";
import { isNotFound } from "../client.ts";
import { formatCount, formatDuration, plural } from "../format.ts";
import { type Loaded, useJson, usePolling } from "../hooks.ts";

type ItemEvent = Extract<ResponseEvent, { readonly item_id: string }>;

export const isRunning = ({ status }: Pick<ResponseObject, "status">): boolean =>
  status === "queued" || status === "in_progress";

/** Only a call that the client must run has a `call_id`. */
export const isClientCall = (item: OutputItem): boolean => asObject(item).call_id != null;

/** Reports the response so far, once per animation frame. Rejects if the stream ends early. */
export const followResponse = async (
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
      response = "response" in event ? event.response : response && applyEvent(response, event);
      cancelAnimationFrame(frame);
      frame = requestAnimationFrame(flush);
    }
  } finally {
    cancelAnimationFrame(frame);
    flush();
  }
  if (response === undefined || isRunning(response)) throw new Error(problem);
};

const applyEvent = (response: ResponseObject, event: ResponseEvent): ResponseObject => {
  if (!("output_index" in event)) return response;
  const output = [...response.output];
  const item = asObject(output[event.output_index]);
  output[event.output_index] = "item" in event
    ? event.item
    : { ...item, ...fieldsChangedBy(event, item) } as OutputItem;
  return { ...response, output };
};

const fieldsChangedBy = (event: ItemEvent, item: JsonObject): JsonObject => {
  if ("content_index" in event) {
    return { content: withPart(item.content, event.content_index, event) };
  }
  if ("summary_index" in event) {
    return { summary: withPart(item.summary, event.summary_index, event) };
  }
  if ("arguments" in event) return { arguments: event.arguments };
  if ("code" in event) return { code: event.code };
  if ("partial_image_b64" in event) return { result: event.partial_image_b64 };
  // `output_item.done` waits for earlier calls, but these events come as soon as a call ends.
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

const POLL_MILLIS = 1000;

/** Loads a stored response, and polls until it has ended. */
export const useInspection = (id: string | undefined): Loaded<Inspection> => {
  const loaded = useJson<Inspection>(id && `console/responses/${id}`);
  const running = loaded.value !== undefined && isRunning(loaded.value.response);
  usePolling(loaded, running && !isNotFound(loaded.error), POLL_MILLIS);
  return loaded;
};

/** A response's time, rounds and tokens, as far as they are known. */
export const describeTotals = (
  { response: { usage }, rounds }: Inspection,
): ReadonlyArray<string> => {
  const [first, last] = [rounds[0], rounds.at(-1)];
  const cuts = rounds.flatMap(({ shrinks = [] }) => shrinks).length;
  return [
    ...first && last
      ? [formatDuration(last.endedAt - first.preparingAt), plural(rounds.length, "round")]
      : [],
    ...usage?.total_tokens
      ? [`${formatCount(usage.input_tokens)} tokens in, ${formatCount(usage.output_tokens)} out`]
      : [],
    ...cuts > 0 ? [plural(cuts, "cut")] : [],
  ];
};
