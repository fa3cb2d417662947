// A client that sends back only roles and content returns no seal. Its cuts are found again by the
// history that they were made in, so that it does not pay for a summary on every turn.
import { createHash } from "node:crypto";
import { Context, Effect, Layer } from "effect";
import { LRUCache } from "lru-cache";
import type { Entry, ModelContext } from "../../domain/conversation/context.ts";
import { applyCut, type Cut } from "../../domain/conversation/cut.ts";
import type { Shrunk } from "../events.ts";
import type { Job, PreparedRequest } from "../job.ts";

const MAX_HISTORIES = 1000;

type Cuts = ReadonlyArray<Cut>;

/** The cuts lately made, by the key of the history that they were made in. */
export class RecentCuts extends Context.Reference<RecentCuts>()("sluice/RecentCuts", {
  defaultValue: (): { kept?: LRUCache<string, Cuts> } => ({}),
}) {
  static readonly layer: Layer.Layer<never> = Layer.sync(RecentCuts, () => ({}));
}

/** A job's first context, with the cuts that earlier requests made in the same history. */
export const withRecentCuts = (job: Job): Effect.Effect<ModelContext> =>
  Effect.map(RecentCuts, ({ kept }) => {
    // Until a first cut is kept, no history need be hashed.
    if (kept === undefined || hasItsSeals(job)) return job.context;
    // A cut at the very end is made anew, since this client may be one that keeps its seal.
    const found = keysOf(job).slice(0, -1).map((key) => kept.get(key));
    let context: Array<Entry> = [];
    job.context.forEach((entry, at) => {
      context.push(entry);
      for (const cut of found[at] ?? []) {
        context = [...applyCut(context, cut, job.truncatedTexts.saveFullText)];
      }
    });
    return context;
  });

/** Keeps the cuts that were made in a job's first context. */
export const rememberCuts = (
  job: PreparedRequest,
  made: ReadonlyArray<Shrunk>,
): Effect.Effect<void> =>
  Effect.map(RecentCuts, (recent) => {
    const cuts = made.map(({ contents }) => contents);
    if (hasItsSeals(job) || !cuts.every((cut) => cut._tag === "Cut")) return;
    (recent.kept ??= new LRUCache({ max: MAX_HISTORIES })).set(keysOf(job).at(-1) ?? "", cuts);
  });

const hasItsSeals = ({ history }: PreparedRequest) => history.inherited.items.length > 0;

/**
 * A key for each start of the context. It covers all that a summary made there could have read, so
 * that the summary reaches no one who has not sent all of that too.
 */
const keysOf = ({ tenant, route, whenFull, context }: PreparedRequest): ReadonlyArray<string> => {
  const hash = createHash("sha256")
    .update(JSON.stringify([tenant, route.upstream, route.model, whenFull]));
  return context.map((entry) => hash.update(JSON.stringify(entry)).copy().digest("base64"));
};
