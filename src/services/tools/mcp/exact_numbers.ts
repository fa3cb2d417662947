// The SDK's HTTP transports call `JSON.parse` and `JSON.stringify` themselves, which would round
// long numbers. So those cross the SDK as marked strings, between its `fetch` and its client.
import { type FetchLike, isSpecType, type JSONRPCMessage } from "@modelcontextprotocol/client";
import { Effect } from "effect";
import { createParser, type EventSourceMessage } from "eventsource-parser";
import {
  markRoundedNumbers,
  stringifyMarked,
  unmarkText,
  unmarkValue,
} from "../../../domain/exact_number.ts";
import { asObject, type JsonObject, parseJson, parseJsonOrThrow } from "../../../domain/json.ts";
import type { Connection } from "./connection.ts";
import { isEventStream } from "./fetch.ts";
import { isLarge, makeDecoder, pauseFor } from "./large_messages.ts";

/** The client's side. The connection's transport must use `exactFetch`. */
export const exactConnection = (connection: Connection): Connection => ({
  ...connection,
  request: (method, params, { onProgress, headers } = {}) =>
    Effect.map(
      connection.request(method, withMarks(params), {
        headers,
        onProgress: onProgress && ((progress) => onProgress(unmarkValue(progress))),
      }),
      unmarkValue,
    ),
});

const withMarks = (params: JsonObject): JsonObject => {
  const { json, isMarked } = stringifyMarked(params);
  return isMarked ? asObject(JSON.parse(json)) : params;
};

type Deliver = (message: JSONRPCMessage) => void;

/** The network's side. A large result in an event stream goes past the SDK, to `deliver`. */
export const exactFetch = (fetch: FetchLike, deliver: Deliver): FetchLike => async (url, init) => {
  const body = typeof init?.body === "string" ? unmarkText(init.body) : undefined;
  const response = await fetch(url, { ...init, body });
  const stream: ReadableStream<Uint8Array> | null = response.body;
  if (!response.ok || stream === null) return response;
  return isEventStream(response)
    ? new Response(stream.pipeThrough(markEvents(deliver)), response)
    : Object.assign(response, { json: () => readJson(stream) });
};

const readJson = async (stream: ReadableStream<Uint8Array>): Promise<unknown> => {
  const decode = makeDecoder();
  const pieces: Array<string> = [];
  for await (const bytes of stream) pieces.push(decode(bytes));
  const json = pieces.splice(0).join("");
  if (isLarge(json)) await pauseFor(json);
  return parseJsonOrThrow(json);
};

/** Rewrites an event stream, with marked strings for the long numbers in its messages. */
const markEvents = (deliver: Deliver): TransformStream<Uint8Array, Uint8Array> => {
  const decode = makeDecoder();
  const parsed: Array<EventSourceMessage | { readonly retry: number }> = [];
  const parser = createParser({
    onEvent: (event) => parsed.push(event),
    onRetry: (retry) => parsed.push({ retry }),
  });
  return new TransformStream({
    transform: async (bytes, controller) => {
      parser.feed(decode(bytes));
      for (const event of parsed.splice(0)) {
        const frame = "retry" in event
          ? `retry: ${event.retry}\n`
          : frameOf(isLarge(event.data) ? await deliverIfResult(event, deliver) : event);
        controller.enqueue(Buffer.from(frame));
      }
    },
  });
};

/**
 * The SDK would decode, split and parse a large result again, with no pause. It is given an empty
 * one in its place, or it would try to resume the stream. The client ignores that second answer.
 */
const deliverIfResult = async (
  event: EventSourceMessage,
  deliver: Deliver,
): Promise<EventSourceMessage> => {
  await pauseFor(event.data);
  const message = (event.event ?? "message") === "message" ? parseJson(event.data) : undefined;
  if (!isSpecType.JSONRPCResultResponse(message)) return event;
  deliver(message);
  return { ...event, data: JSON.stringify({ jsonrpc: "2.0", id: message.id, result: {} }) };
};

const frameOf = ({ id, event = "message", data }: EventSourceMessage): string => {
  const marked = markRoundedNumbers(data);
  // Marking could make JSON of text that is not, such as a number with two points.
  const text = marked === data || parseJson(data) === undefined ? data : marked;
  const idLine = id === undefined ? "" : `id: ${id}\n`;
  return `${idLine}event: ${event}\ndata: ${text.replaceAll("\n", "\ndata: ")}\n\n`;
};
