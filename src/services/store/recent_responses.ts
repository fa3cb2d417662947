// Keeps in memory, for the console, the latest responses that the store does not have.
import { Context, Effect, Layer } from "effect";
import type { Settings } from "../../domain/config/schema.ts";
import {
  excerptOf,
  type InputExcerpt,
  lengthOf,
  shortenTexts,
  withShortSettings,
} from "../../domain/conversation/excerpt.ts";
import type { HistoryItem, ListedResponse } from "../../domain/conversation/history.ts";
import { titleOf } from "../../domain/conversation/title.ts";
import { parseJsonOrThrow, sizeOfValue, stringifyJson } from "../../domain/json.ts";
import type { ResponseObject } from "../../domain/responses/response.ts";
import { makeTenantCache } from "../../domain/tenant_cache.ts";
import { Config } from "../config.ts";
import type { StoredResponse } from "./contract.ts";

/** What is known of a response, apart from its input. */
type ResponseDetails = Pick<StoredResponse, "response" | "rounds" | "exchanges">;

interface RecentStart extends Pick<ListedResponse, "storedAt" | "api"> {
  readonly response: ResponseObject;
  /** All the items before its output. */
  readonly input: ReadonlyArray<HistoryItem>;
}

interface RecentResponse {
  readonly listed: ListedResponse;
  /** The bytes that it takes. Reading either part parses it, which takes about as many again. */
  readonly size: number;
  readonly readDetails: () => ResponseDetails & { readonly isShortened?: true };
  readonly readInput: () => InputExcerpt;
}

/** One tenant's recent responses. */
export interface TenantResponses {
  readonly begin: (start: RecentStart) => void;
  /** Does nothing if the response has been deleted or pushed out. */
  readonly finish: (details: ResponseDetails) => void;
  readonly get: (id: string) => RecentResponse | undefined;
  /** In no particular order. */
  readonly list: () => ReadonlyArray<ListedResponse>;
  readonly remove: (id: string) => boolean;
}

/** JSON as bytes has an exact size, and cannot be a slice that keeps a request's body in memory. */
interface Entry {
  readonly listed: ListedResponse;
  readonly details: Uint8Array;
  readonly input: Uint8Array;
}

const encode = (value: unknown) => new TextEncoder().encode(stringifyJson(value));
const decode = (bytes: Uint8Array) => parseJsonOrThrow(new TextDecoder().decode(bytes));

/** The bytes of an entry's objects, and of its place in a map. */
const ENTRY_SIZE = 1024;

const sizeOf = ({ listed, details, input }: Entry) =>
  ENTRY_SIZE + sizeOfValue(listed) + details.length + input.length;

const MIN_INPUT_SIZE = 64 * 2 ** 10;
/** This bounds the time that each turn spends on copying. */
const MAX_INPUT_SIZE = 2 ** 20;
/** What is left of each text in a response that is too large. */
const SHORT_TEXT = 1024;

const makeRecentResponses = ({ recentResponses, memory }: Settings["console"]) => {
  const cache = makeTenantCache(memory, sizeOf, { maxEntries: recentResponses });
  // A larger response would push out most of its tenant's others, and then perhaps itself.
  const maxSize = memory / 8;
  const share = Math.max(memory / recentResponses, MIN_INPUT_SIZE);
  const inputSize = Math.floor(Math.min(share, MAX_INPUT_SIZE, maxSize));

  const encodeDetails = (given: ResponseDetails) => {
    const details = { ...given, response: withShortSettings(given.response, inputSize) };
    if (lengthOf(details) <= maxSize) return encode(details);
    const short = shortenTexts(details, SHORT_TEXT);
    const bare = { response: { ...short.response, output: [] }, rounds: [], exchanges: [] };
    return encode({ ...lengthOf(short) <= maxSize ? short : bare, isShortened: true });
  };

  const listedFields = ({ id, created_at, model, status, background }: ResponseObject) => (
    { id, created_at, model, status, background }
  );

  return (tenant: string): TenantResponses => {
    const set = ({ listed, ...parts }: Entry) =>
      cache.set(tenant, listed.id, { ...parts, listed: structuredClone(listed) });
    return {
      begin: ({ response, input, ...fields }) =>
        set({
          listed: { ...fields, ...listedFields(response), title: titleOf(input) },
          details: encodeDetails({ response, rounds: [], exchanges: [] }),
          input: encode(excerptOf(input, inputSize)),
        }),
      finish: (details) => {
        const entry = cache.peek(tenant, details.response.id);
        if (entry === undefined) return;
        const listed = { ...entry.listed, ...listedFields(details.response) };
        set({ ...entry, listed, details: encodeDetails(details) });
      },
      get: (id) => {
        const entry = cache.peek(tenant, id);
        return entry && {
          listed: entry.listed,
          size: sizeOf(entry),
          readDetails: () => decode(entry.details) as ResponseDetails,
          readInput: () => decode(entry.input) as InputExcerpt,
        };
      },
      list: () => cache.values(tenant).map(({ listed }) => listed),
      remove: (id) => cache.remove(tenant, id),
    };
  };
};

interface Service {
  /** Gives nothing unless `console.recentResponses` is set. */
  readonly forTenant: (tenant: string) => TenantResponses | undefined;
}

const OFF: Service = { forTenant: () => undefined };

/** Holds up to `console.memory`, and shares it fairly among tenants. */
export class RecentResponses extends Context.Reference<RecentResponses>()(
  "sluice/RecentResponses",
  { defaultValue: () => OFF },
) {
  static readonly layer: Layer.Layer<never, never, Config> = Layer.effect(
    RecentResponses,
    Effect.map(
      Config,
      (settings) =>
        settings.console.recentResponses > 0
          ? { forTenant: makeRecentResponses(settings.console) }
          : OFF,
    ),
  );
}
