// Some clients send back only roles and content, and lose the sealed item that records a cut. Their
// cuts are cached by a hash of the history, so that they do not pay for a summary on every turn.
import { Context, Effect, Layer } from "effect";
import { canonicalText } from "../../domain/canonical_json.ts";
import type { Entry, ModelContext } from "../../domain/conversation/context.ts";
import { applyCut, type Cut } from "../../domain/conversation/cut.ts";
import { digest } from "../../domain/ids.ts";
import { makeTenantCache, type TenantCache } from "../../domain/tenant_cache.ts";
import type { Shrunk } from "../events.ts";
import type { Job, PreparedRequest } from "../job.ts";

const MAX_HISTORIES = 1000;

type Cuts = ReadonlyArray<Cut>;

/** Recent cuts, by the key of the history that they were made in. */
export class RecentCuts extends Context.Reference<RecentCuts>()("sluice/RecentCuts", {
  defaultValue: (): { cache?: TenantCache<Cuts> } => ({}),
}) {
  static readonly layer: Layer.Layer<never> = Layer.sync(RecentCuts, () => ({}));
}

/** A job's first context, with the cuts that earlier requests made in the same history. */
export const withRecentCuts = (job: Job): Effect.Effect<ModelContext> =>
  Effect.map(RecentCuts, ({ cache }) => {
    // Until a first cut is kept, no history need be hashed.
    if (cache === undefined || inheritsHistory(job)) return job.context;
    // A cut at the very end is made again, so that a client which keeps sealed items gets one.
    const found = keysOf(job).slice(0, -1).map((key) => cache.get(job.tenant, key));
    let context: Array<Entry> = [];
    job.context.forEach((entry, at) => {
      context.push(entry);
      for (const cut of found[at] ?? []) {
        context = [...applyCut(context, cut, job.truncatedTexts.saveFullText)];
      }
    });
    return context;
  });

/** Caches the cuts that were made in a request's first context. */
export const rememberCuts = (job: Job, made: ReadonlyArray<Shrunk>): Effect.Effect<void> =>
  Effect.map(RecentCuts, (recent) => {
    const cuts = made.map(({ contents }) => contents);
    if (inheritsHistory(job) || !cuts.every((cut) => cut._tag === "Cut")) return;
    recent.cache ??= makeTenantCache(MAX_HISTORIES);
    recent.cache.set(job.tenant, keysOf(job).at(-1) ?? "", cuts);
  });

/** An inherited history holds its own cuts. */
const inheritsHistory = ({ history }: PreparedRequest) => history.inherited.items.length > 0;

/**
 * A key for each prefix of the context. It hashes all that a summary made there could have read, so
 * that only a client which has sent the same history gets the summary.
 */
const keysOf = ({ route, whenFull, context, texts }: Job): ReadonlyArray<string> => {
  let key = canonicalText([route.upstream, route.model, whenFull]);
  return context.map((entry) => key = digest(key + canonicalText(entry, texts)));
};
