// The two ways to deliver a response over HTTP: as server-sent events, or as one JSON body.
import type { HttpServerResponse } from "@effect/platform";
import { Effect, type Scope } from "effect";
import { type GatewayError, toHttpError } from "../../../domain/errors.ts";
import { errorEvent, isTerminal, type ResponseEvent } from "../../../domain/responses/events.ts";
import {
  finalResponse,
  type ForEachBatch,
  type OpenResponse,
} from "../../../pipeline/gateway/open_response.ts";
import { slowJsonResponse } from "../../transport/json.ts";
import { COMMENT, type SseFormat, sseFrame, sseResponse } from "../../transport/sse.ts";

const SSE_FORMAT: SseFormat = {
  // An event and not a comment, because comments do not reset Codex's idle timer.
  keepalive: () => sseFrame({ type: "keepalive" }),
  // It has no `sequence_number`, so a client that resumes goes on from the response's last event.
  error: (error) => sseFrame(errorEvent(toHttpError(error).error)),
  done: "data: [DONE]\n\n",
};

/** It may run `signOfLife` before there is any event, which sends the headers. */
type ReadEvents = (
  send: Parameters<ForEachBatch>[0],
  signOfLife: Effect.Effect<void>,
) => Effect.Effect<void, GatewayError, Scope.Scope>;

/** Answers with a response's events, in one write for each read of the upstream. */
export const streamingResponse = (
  readEvents: ReadEvents,
  start?: "now" | "withFirstEvent",
): Effect.Effect<HttpServerResponse.HttpServerResponse, GatewayError, Scope.Scope> => {
  const encode = makeEventEncoder();
  return sseResponse(
    (write) =>
      readEvents(
        (batch) => write(encode(batch), isTerminal(batch.at(-1))),
        // The SDKs refuse a stream that starts with a keepalive event.
        Effect.suspend(() => write(COMMENT)),
      ),
    SSE_FORMAT,
    start,
  );
};

type DeltaEvent = Extract<ResponseEvent, { readonly delta: string }> & {
  readonly content_index?: number;
  readonly summary_index?: number;
  readonly logprobs?: ReadonlyArray<unknown>;
};

/**
 * Encodes one response's events as SSE frames. The deltas of a part differ only in their
 * text and number, so all else is serialised once.
 */
export const makeEventEncoder = (): (batch: ReadonlyArray<ResponseEvent>) => string => {
  let last: DeltaEvent | undefined;
  let prefix = "";

  const deltaFrame = (event: DeltaEvent) => {
    if (event.logprobs?.length) return sseFrame(event);
    if (last === undefined || !inSamePart(event, last)) {
      const { delta, sequence_number, ...shared } = event;
      prefix = `${sseFrame(shared).slice(0, -"}\n\n".length)},"delta":`;
      last = event;
    }
    const delta = JSON.stringify(event.delta);
    return `${prefix}${delta},"sequence_number":${event.sequence_number}}\n\n`;
  };

  return (batch) => {
    let text = "";
    for (const event of batch) text += "delta" in event ? deltaFrame(event) : sseFrame(event);
    return text;
  };
};

const inSamePart = (a: DeltaEvent, b: DeltaEvent) =>
  a.type === b.type && a.item_id === b.item_id && a.content_index === b.content_index &&
  a.summary_index === b.summary_index;

/** Answers with the finished response as JSON. */
export const blockingResponse = (
  opened: OpenResponse,
): Effect.Effect<HttpServerResponse.HttpServerResponse, GatewayError, Scope.Scope> =>
  slowJsonResponse(finalResponse(opened), {
    errorBody: (error) => ({ error: toHttpError(error).error }),
    check: ({ status }) => status === "failed" ? opened.failure : Effect.void,
  });
