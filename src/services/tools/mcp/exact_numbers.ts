// The SDK's HTTP transports call `JSON.parse` and `JSON.stringify` themselves, which would round
// long numbers. So those cross the SDK as marked strings, between its `fetch` and its client.
import type { FetchLike } from "@modelcontextprotocol/client";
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

/** The network's side. */
export const exactFetch = (fetch: FetchLike): FetchLike => async (url, init) => {
  const body = typeof init?.body === "string" ? unmarkText(init.body) : undefined;
  const response = await fetch(url, { ...init, body });
  if (!response.ok || response.body === null) return response;
  return isEventStream(response)
    ? new Response(response.body.pipeThrough(markEvents()), response)
    : Object.assign(response, { json: () => response.text().then(parseJsonOrThrow) });
};

/** Rewrites an event stream, with marked strings for the long numbers in its messages. */
const markEvents = (): TransformStream<Uint8Array, Uint8Array> => {
  const decoder = new TextDecoder();
  const frames: Array<string> = [];
  const parser = createParser({
    onEvent: (event) => frames.push(frameOf(event)),
    onRetry: (millis) => frames.push(`retry: ${millis}\n`),
  });
  return new TransformStream({
    transform: (bytes, controller) => {
      parser.feed(decoder.decode(bytes, { stream: true }));
      for (const frame of frames.splice(0)) controller.enqueue(Buffer.from(frame));
    },
  });
};

const frameOf = ({ id, event = "message", data }: EventSourceMessage): string => {
  const marked = markRoundedNumbers(data);
  // Marking could make JSON of text that is not, such as a number with two points.
  const text = marked === data || parseJson(data) === undefined ? data : marked;
  const idLine = id === undefined ? "" : `id: ${id}\n`;
  return `${idLine}event: ${event}\ndata: ${text.replaceAll("\n", "\ndata: ")}\n\n`;
};
