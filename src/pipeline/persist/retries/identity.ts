// What tells that two requests are the same one, sent twice.
import { Duration, Effect, Either } from "effect";
import { LRUCache } from "lru-cache";
import { digestOfJson } from "../../../domain/canonical_json.ts";
import type { Settings } from "../../../domain/config/schema.ts";
import { RequestError } from "../../../domain/errors.ts";
import type { HeaderMap } from "../../../domain/headers.ts";
import { digest } from "../../../domain/ids.ts";
import { asObject } from "../../../domain/json.ts";
import type { RequestProgress } from "../../../domain/request_record.ts";
import { textCacheOf } from "../../../services/history_cache.ts";

export const KEY_HEADER = "idempotency-key";

/** The `openai` SDKs send 0 with a request, and count up with each of their own retries. */
export const RETRY_COUNT_HEADER = "x-stainless-retry-count";

const MAX_KEY_LENGTH = 255;
const KEY_LASTS = Duration.toMillis("24 hours");
const BODY_LASTS = Duration.toMillis("10 minutes");

export interface RequestIdentity {
  readonly hasKey: boolean;
  /** Whether the client says that it may have sent the request before. */
  readonly mayBeRepeat: boolean;
  readonly lookup: string;
  /** What `lookup` was under other settings, which forwarded other headers. */
  readonly otherLookups: ReadonlyArray<string>;
  readonly bodyDigest: string;
  /** For how many milliseconds after an attempt a repeat is recognised. */
  readonly keepFor: number;
  /** How far an earlier request must have come for this one to repeat it, the likeliest first. */
  readonly repeats: ReadonlyArray<RequestProgress>;
}

/** `body` must have passed `checkRequest`, which bounds its depth. */
type Identify = (
  body: unknown,
  headers: HeaderMap,
  settings: Settings,
  tenant: string,
) => Effect.Effect<RequestIdentity, RequestError>;

const MAX_TENANTS = 1000;
const MAX_NAME_LISTS = 8;

/** Remembers which headers were forwarded lately, so that a retry is still known after a reload. */
export const makeIdentify = (): Identify => {
  const recent = new LRUCache<string, ReadonlyArray<Names>>({ max: MAX_TENANTS });
  return (body, headers, settings, tenant) => {
    const names = forwardedNames(settings);
    const others = recent.get(tenant)?.filter((other) => other.join() !== names.join()) ?? [];
    recent.set(tenant, [names, ...others].slice(0, MAX_NAME_LISTS));
    const content = { ...asObject(body), stream: undefined };
    return Effect.flatMap(
      textCacheOf(tenant),
      (texts) => identify(digestOfJson(content, texts), headers, names, others),
    );
  };
};

const identify = (
  bodyDigest: string,
  headers: HeaderMap,
  names: Names,
  otherNames: ReadonlyArray<Names>,
): Either.Either<RequestIdentity, RequestError> => {
  const key = headers[KEY_HEADER] ?? "";
  if (key.length > MAX_KEY_LENGTH) return Either.left(KEY_TOO_LONG);
  const hasKey = key !== "";
  const mayBeRepeat = hasKey || Number(headers[RETRY_COUNT_HEADER]) > 0;
  const lookupBy = (names: Names) =>
    digest(JSON.stringify(hasKey ? { key } : [bodyDigest, headersNamed(names, headers)]));
  const lookup = lookupBy(names);
  return Either.right({
    hasKey,
    mayBeRepeat,
    lookup,
    otherLookups: otherNames.map(lookupBy).filter((other) => other !== lookup),
    bodyDigest,
    keepFor: hasKey ? KEY_LASTS : BODY_LASTS,
    // An attempt that has run no tool yet may still do so, if its client has left unnoticed.
    repeats: mayBeRepeat ? ["RanTool", "Started", "Ended"] : ["RanTool"],
  });
};

/** These headers tell a tenant's users apart, and one must not get the results of another. */
export const forwardedHeaders = (headers: HeaderMap, settings: Settings): ReadonlyArray<string> =>
  headersNamed(forwardedNames(settings), headers);

type Names = ReadonlyArray<string>;

const forwardedNames = ({ mcpServers }: Settings): Names =>
  Object.values(mcpServers).flatMap(({ forwardHeaders = [] }) => forwardHeaders)
    .map((name) => name.toLowerCase()).sort();

const headersNamed = (names: Names, headers: HeaderMap) =>
  names.flatMap((name) => headers[name] === undefined ? [] : `${name}: ${headers[name]}`);

const KEY_TOO_LONG = new RequestError({
  code: "invalid_idempotency_key",
  message: `The Idempotency-Key header has more than ${MAX_KEY_LENGTH} characters.`,
});

export const KEY_REUSED: RequestError = new RequestError({
  status: 422,
  code: "idempotency_key_reused",
  message: "This Idempotency-Key was used in the last 24 hours for a request with another body. " +
    "Give each new request a new key.",
});
