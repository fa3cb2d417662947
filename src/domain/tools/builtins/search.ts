import { asArray, asNumber, asObject, asObjects, asString, withoutEmpty } from "../../json.ts";
import { withoutBase64 } from "../../media/base64.ts";
import { headBytes } from "../../text.ts";
import { withoutUserBlocks } from "../audience.ts";
import { CLIENT_TEXT_LIMIT, limitedText } from "../client_view.ts";
import { resultText } from "../spooled_result.ts";
import type { Builtin, FinishedCall } from "./builtin.ts";
import { payloadsOf } from "./payloads.ts";

/** OpenAI's file search gives at most 50. */
const MAX_RESULTS = 50;
const MAX_RESULT_SIZE = Math.floor(CLIENT_TEXT_LIMIT / MAX_RESULTS);

const NOT_KEPT = "The results of this search are no longer available.";

export const webSearch: Builtin = {
  name: "web_search",
  toolTypes: /^web_search(_preview)?(_\d{4}_\d\d_\d\d)?$/,
  description: "Searches the web.",
  subject: "query",
  parameters: ["filters", "search_context_size", "user_location"],

  itemType: "web_search_call",
  idPrefix: "ws",
  running: "response.web_search_call.searching",
  added: () => ({ action: { type: "search" } }),
  done: ({ subject, include }, finished) => ({
    action: {
      type: "search",
      query: subject,
      queries: [subject],
      ...(include.includes("web_search_call.action.sources") && finished &&
        !finished.result.failure &&
        { sources: urlsIn(resultText(finished.result)).map((url) => ({ type: "url", url })) }),
    },
  }),
  replay: ({ action }) => ({ subject: asString(asObject(action).query), result: NOT_KEPT }),
};

const urlsIn = (text: string): ReadonlyArray<string> => {
  const urls = headBytes(text, CLIENT_TEXT_LIMIT).match(/https?:\/\/[^\s"'<>)\]\\]*[\w/=#&%~-]/g);
  return [...new Set(urls)].slice(0, MAX_RESULTS);
};

export const fileSearch: Builtin = {
  name: "file_search",
  toolTypes: /^file_search$/,
  description: "Searches the user's files.",
  subject: "query",
  parameters: ["vector_store_ids", "max_num_results", "filters", "ranking_options"],

  itemType: "file_search_call",
  idPrefix: "fs",
  running: "response.file_search_call.searching",
  added: () => ({ queries: [], results: null }),
  done: ({ subject, include, baseUrl }, finished) => ({
    queries: [subject],
    results: include.includes("file_search_call.results") && finished?.found
      ? limitedHits(finished, baseUrl)
      : null,
  }),
  interpret: (result, payloads) => {
    if (result.failure) return { result };
    // The model reads the hits of an item that a client sends back.
    const shared = withoutUserBlocks(result);
    const listed = (shared === result ? payloads : payloadsOf(shared)).map(hitsIn).find(Boolean);
    const texts = shared.blocks.filter((block) => block._tag === "Text");
    return { result, found: { results: (listed ?? texts).slice(0, MAX_RESULTS).map(toHit) } };
  },
  replay: ({ queries, results }) => ({
    subject: asString(asArray(queries)[0]),
    result: asArray(results).map((hit) => asString(asObject(hit).text)).join("\n") || NOT_KEPT,
  }),
};

const limitedHits = ({ found, result }: FinishedCall, baseUrl: string) =>
  asObjects(found?.results)
    .map((hit) => ({ ...hit, text: limitedText(asString(hit.text), result, baseUrl) }));

/** A list of hits, alone or under the key that a vector store's API gives it. */
const hitsIn = (payload: unknown): ReadonlyArray<unknown> | undefined =>
  [payload, asObject(payload).results, asObject(payload).data].find(Array.isArray);

/** Every field is given, because the AI SDK demands them all. */
const toHit = (raw: unknown) => {
  const { file_id, filename, score, text, content, attributes } = asObject(raw);
  const pieces = asArray(content).map((piece) => asString(asObject(piece).text)).join("\n");
  const hitText = [raw, text, content, pieces].map(asString).find(Boolean) ?? "";
  return {
    file_id: asString(file_id),
    filename: asString(filename),
    score: asNumber(score) ?? 0,
    text: headBytes(withoutBase64(hitText), MAX_RESULT_SIZE),
    attributes: withoutEmpty(asObject(attributes)),
  };
};
