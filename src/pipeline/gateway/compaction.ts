// The answers of the routes that take a request for a response, and do not give one.
import { Effect } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import { newId } from "../../domain/ids.ts";
import { asArray, asObject, asString, type JsonObject } from "../../domain/json.ts";
import { mediaIdOfMarker } from "../../domain/media/media.ts";
import { listedItem } from "../../domain/responses/input.ts";
import type { ResponseObject } from "../../domain/responses/response.ts";
import type { McpClients } from "../../services/tools/mcp/mcp_clients.ts";
import { listServer } from "../../services/tools/mcp/source.ts";
import { Upstream } from "../../services/upstream/upstream.ts";
import { promptSize, realTokens } from "../fit_context/window.ts";
import type { Job, PreparedRequest } from "../job.ts";
import { firstState, modelRequestOf, planRound } from "../round.ts";

/** The size of a job's first prompt before any new cut. It is an estimate. */
export const countTokens = Effect.fnUntraced(
  function* (job: Job): Effect.fn.Return<number, GatewayError, Upstream | McpClients> {
    const listings = yield* Effect.forEach(job.tools.bindings, listServer, {
      concurrency: "unbounded",
    });
    const round = yield* planRound(job, firstState(job), listings);
    const window = yield* (yield* Upstream).gauge(job);
    return realTokens(promptSize(modelRequestOf(round)), window);
  },
);

/** The same request, made to ask for a compaction and nothing else. */
export const askingToCompact = (body: unknown): unknown => {
  const { input = [], ...fields } = asObject(body);
  const items = typeof input === "string" ? [{ role: "user", content: input }] : input ?? [];
  if (Object.keys(fields).length === 0 || !Array.isArray(items)) return body;
  const trigger = { type: "compaction_trigger" };
  return { ...fields, input: [...asArray(items), trigger], store: false, background: false };
};

/** As OpenAI answers `POST /v1/responses/compact`: the user's messages, and then the item. */
export const compactedResponse = (
  { history, idStem }: PreparedRequest,
  { id, created_at, output, usage }: ResponseObject,
): JsonObject => {
  const messages = [...history.inherited.items, ...history.input]
    .filter(({ item }) => item.role === "user")
    .map(({ item }) =>
      withoutMarkers(listedItem({ ...item, id: item.id ?? newId("msg", idStem) }))
    );
  const compactions = output.filter(({ type }) => type === "compaction");
  return {
    id,
    object: "response.compaction",
    created_at,
    output: [...messages, ...compactions],
    usage,
  };
};

/** A stored message's images were not fetched, and the model reads only the item anyway. */
const withoutMarkers = (message: JsonObject): JsonObject => ({
  ...message,
  content: asArray(message.content).filter((part) =>
    mediaIdOfMarker(asString(asObject(part).image_url)) === undefined
  ),
});
