// The Chat Completions API, which is translated to a response and back.
import { HttpRouter } from "@effect/platform";
import { Array, Effect, type Scope } from "effect";
import type { ApiCaller } from "../../../domain/caller.ts";
import { settingsFor } from "../../../domain/config/tenants.ts";
import { type GatewayError, toHttpError } from "../../../domain/errors.ts";
import { PROTOCOLS } from "../../../domain/protocols/mod.ts";
import type { OutputItem } from "../../../domain/responses/items.ts";
import type { ResponseObject } from "../../../domain/responses/response.ts";
import { Gateway } from "../../../pipeline/gateway/mod.ts";
import {
  type ForEachBatch,
  type OpenResponse,
  outcomeOf,
} from "../../../pipeline/gateway/open_response.ts";
import { endingIn } from "../../../pipeline/persist/retries/join.ts";
import { Config } from "../../../services/config.ts";
import { Upstream } from "../../../services/upstream/upstream.ts";
import { authenticate } from "../../transport/auth.ts";
import { slowJsonResponse } from "../../transport/json.ts";
import { readJsonBody } from "../../transport/request.ts";
import { COMMENT, sseResponse, type WriteFrames } from "../../transport/sse.ts";
import { ChunkWriter } from "./chunks.ts";
import { toCompletion } from "./completion.ts";
import { type Memory, memoryOf } from "./memory.ts";
import { type ChatRequest, readChatRequest, unsupported } from "./request.ts";
import { inChatTerms, toItems, toResponsesRequest, withChatAdvice } from "./translate.ts";

type Read = (opened: OpenResponse) => Effect.Effect<ResponseObject, GatewayError>;

/** Opens the response, has `read` run it to its end, and remembers it. */
type Respond = (
  read: Read,
  whileWaiting?: Effect.Effect<void>,
) => Effect.Effect<ResponseObject, GatewayError, Scope.Scope>;

const createCompletion = Effect.gen(function* () {
  const caller = yield* authenticate;
  const gateway = yield* Gateway;
  const request = yield* Effect.flatMap(
    Effect.mapError(readJsonBody, withChatAdvice),
    readChatRequest,
  );
  if (request.web_search_options) yield* requireWebSearch(request, caller.tenant);
  const memory = yield* memoryOf(request, caller);
  const apiCaller: ApiCaller = {
    ...caller,
    stop: Array.ensure(request.stop ?? []),
    client: { api: "chat", cannotApprove: true, missesAttachedCalls: true, readsSummaries: false },
  };
  // What is remembered may change between two attempts, so it has no part in telling a retry.
  const asSent = toResponsesRequest(request, request.messages.map(toItems), memory.isStored);

  const respond: Respond = (read, whileWaiting) =>
    Effect.flatMap(memory.recall, (items) => {
      const body = toResponsesRequest(request, items, memory.isStored);
      return gateway.open(body, apiCaller, { whileWaiting, asSent }).pipe(
        Effect.flatMap((opened) => readOrKeep(opened, read, memory)),
        Effect.mapError(inChatTerms(request, items)),
      );
    }).pipe(
      // A stored response was deleted just after its items had been recalled.
      Effect.retry({ times: 1, while: (error) => isRequestError(error, "item_not_found") }),
      Effect.tap(memory.remember),
    );

  return yield* request.stream
    ? streamCompletion(respond, request)
    : slowJsonResponse(Effect.map(respond(outcomeOf), toCompletion), {
      errorBody: (error) => ({ error: toHttpError(error).error }),
    });
});

/** If the client leaves or the response fails, the tools that have run by then are remembered. */
const readOrKeep = (opened: OpenResponse, read: Read, memory: Memory) => {
  const output: Array<OutputItem> = [];
  const forEachBatch: ForEachBatch = (f) =>
    opened.forEachBatch((batch) => {
      for (const event of batch) {
        if (event.type === "response.output_item.done") output.push(event.item);
      }
      return f(batch);
    });
  return Effect.onError(
    read({ ...opened, forEachBatch }),
    () => memory.rememberUnfinished({ ...opened.starting, output }),
  );
};

const isRequestError = (error: GatewayError, code: string) =>
  error._tag === "RequestError" && error.code === code;

const streamCompletion = (respond: Respond, { stream_options }: ChatRequest) => {
  const chunks = new ChunkWriter(stream_options?.include_usage === true);
  return sseResponse((write) =>
    Effect.flatMap(
      respond((opened) => writeChunks(opened, chunks, write), Effect.suspend(() => write(COMMENT))),
      (response) => write(chunks.end(response), true),
    ), chunks);
};

const writeChunks = Effect.fnUntraced(function* (
  { forEachBatch, failure }: OpenResponse,
  chunks: ChunkWriter,
  write: WriteFrames,
) {
  let ending: ResponseObject | undefined;
  yield* forEachBatch((batch) => {
    ending = endingIn(batch);
    // A response that fails as it begins can still be an HTTP status.
    const frames = ending?.status === "failed" && !chunks.hasBegun ? "" : chunks.read(batch);
    return frames === "" ? Effect.void : write(frames);
  });
  if (ending === undefined) return yield* Effect.dieMessage("A response had no last event.");
  return ending.status === "failed" ? yield* failure : ending;
});

/** A Chat client would not learn that the search had been left out. */
const requireWebSearch = Effect.fnUntraced(function* ({ model }: ChatRequest, tenant: string) {
  if (settingsFor(tenant)(yield* Config).builtinTools.web_search) return;
  const { api } = yield* (yield* Upstream).route(model, tenant);
  if (PROTOCOLS[api].hasHostedTools) return;
  return yield* unsupported(
    "web_search_options",
    "No tool is configured as builtinTools.web_search.",
  );
});

export const chatApi = HttpRouter.empty.pipe(
  HttpRouter.post("/v1/chat/completions", createCompletion),
);
