// `POST /v1/responses/compact`, as a request for a response that only compacts.
import { Effect, type Scope } from "effect";
import { newId } from "../../domain/ids.ts";
import { asArray, asObject, asObjects, asString, type JsonObject } from "../../domain/json.ts";
import { mediaIdOfMarker } from "../../domain/media/media.ts";
import { listedItem } from "../../domain/responses/input.ts";
import type { ResponseObject } from "../../domain/responses/response.ts";
import { Store } from "../../services/store/store.ts";
import type { PreparedRequest } from "../job.ts";
import { type LoadError, loadWhole } from "../prepare/history/stored_items.ts";

/** Makes a request ask for a compaction only. A malformed one is left for `prepare` to refuse. */
export const toCompactionRequest = (body: unknown): unknown => {
  const { input = [], ...fields } = asObject(body);
  const items = typeof input === "string" ? [{ role: "user", content: input }] : input ?? [];
  if (Object.keys(fields).length === 0 || !Array.isArray(items)) return body;
  const trigger = { type: "compaction_trigger" };
  return { ...fields, input: [...asArray(items), trigger], store: false, background: false };
};

/** The user's messages in a request's history, which may have been loaded only as outlines. */
export const loadUserMessages = Effect.fnUntraced(function* (
  { history, idStem, tenant }: PreparedRequest,
): Effect.fn.Return<ReadonlyArray<JsonObject>, LoadError, Store | Scope.Scope> {
  const messages = yield* loadWhole(
    (yield* Store).forTenant(tenant),
    [...history.inherited.items, ...history.input].filter(({ item }) => item.role === "user"),
  );
  return messages.map(({ item }) =>
    withoutMarkers(listedItem({ ...item, id: item.id ?? newId("msg", idStem) }))
  );
});

/** As OpenAI answers `POST /v1/responses/compact`: the user's messages, and then the item. */
export const compactedResponse = (
  messages: ReadonlyArray<JsonObject>,
  { id, created_at, output, usage }: ResponseObject,
): JsonObject => {
  const compactions = output.filter(({ type }) => type === "compaction");
  return {
    id,
    object: "response.compaction",
    created_at,
    output: [...messages, ...compactions],
    usage,
  };
};

/** Drops stored images and files, which were not loaded. The model reads only the compaction anyway. */
const withoutMarkers = (message: JsonObject): JsonObject => ({
  ...message,
  content: asObjects(message.content).filter(({ image_url, file_data }) =>
    mediaIdOfMarker(asString(image_url ?? file_data)) === undefined
  ),
});
