// Keeps in memory what lies behind the answers of chat completions that are not stored.
import { Context, Effect, Layer } from "effect";
import { parseJsonOrThrow, sizeOfValue, stringifyJson } from "../../domain/json.ts";
import { makeTenantCache } from "../../domain/tenant_cache.ts";
import { Config } from "../config.ts";
import type { Answer, AnswerStore } from "./contract.ts";

/** The bytes of an entry's key, and of its place in a map. */
const ENTRY_SIZE = 200;

const AMBIGUOUS: Answer = { fingerprint: "", items: [] };

const sizeOf = (answer: Answer) => ENTRY_SIZE + sizeOfValue(answer);

const makeRecentAnswers = (maxSize: number) => {
  const cache = makeTenantCache(maxSize, sizeOf);

  const toKeep = (answer: Answer, earlier: Answer | undefined): Answer => {
    if (earlier && earlier.fingerprint !== answer.fingerprint) return AMBIGUOUS;
    // It would push out all that its tenant has, and then perhaps itself.
    if (sizeOf(answer) > maxSize / 4) return { ...answer, items: [] };
    // A text may be a slice of a much longer one, which it would keep in memory.
    return parseJsonOrThrow(stringifyJson(answer)) as Answer;
  };

  const forTenant = (tenant: string): AnswerStore => ({
    put: (answers) =>
      Effect.sync(() => {
        for (const [key, answer] of answers) {
          cache.set(tenant, key, toKeep(answer, cache.get(tenant, key)));
        }
      }),
    find: (keys) =>
      Effect.sync(() =>
        new Map(keys.flatMap((key) => {
          const answer = cache.get(tenant, key);
          return answer ? [[key, answer] as const] : [];
        }))
      ),
  });
  return { forTenant };
};

/** Holds up to `limits.chatMemory`, and shares it fairly among tenants. */
export class RecentAnswers extends Context.Reference<RecentAnswers>()("sluice/RecentAnswers", {
  defaultValue: () => makeRecentAnswers(0),
}) {
  static readonly layer: Layer.Layer<never, never, Config> = Layer.effect(
    RecentAnswers,
    Effect.map(Config, ({ limits }) => makeRecentAnswers(limits.chatMemory)),
  );
}
