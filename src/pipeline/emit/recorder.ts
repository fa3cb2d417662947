import { Effect } from "effect";
import { StoreError } from "../../domain/errors.ts";
import type { HistoryItem } from "../../domain/history/records.ts";
import { asArray, asObject } from "../../domain/json.ts";
import { conversationOf } from "../../domain/wire/request.ts";
import type { ResponseObject } from "../../domain/wire/response.ts";
import { MediaSpool } from "../../services/spool/media_spool.ts";
import { RENEW_EVERY } from "../../services/store/lease.ts";
import { Store } from "../../services/store/store.ts";
import type { Job } from "../job.ts";
import { readSpooled } from "../media.ts";
import type { Journal } from "./journal.ts";

/** Writes a response to the store, each part before the client hears of it. */
export interface Recorder {
  /** Whether `catchUp` has anything to do. Most chunks hold only deltas, and are spared it. */
  readonly isBehind: () => boolean;
  readonly catchUp: Effect.Effect<void, StoreError>;
  readonly commit: (response: ResponseObject) => Effect.Effect<void, StoreError>;
}

const GIVEN_UP = new StoreError({
  reason: "it was out of reach for so long that the response was taken for dead",
});

export const makeRecorder = (
  job: Job,
  starting: ResponseObject,
  journal: Journal,
): Effect.Effect<Recorder, never, Store | MediaSpool> =>
  Effect.zipWith(Store, MediaSpool, (store, spool) => {
    const { responses, approvals } = store.of(job.tenant);
    const { inherited, input } = job.prologue;
    const { due } = journal;
    let mustBegin = job.stored;

    const keepAlive = Effect.forever(
      Effect.delay(Effect.ignore(responses.renew(job.id)), RENEW_EVERY),
    );
    const begin = Effect.gen(function* () {
      yield* responses.begin({ response: starting, inherited, input: input.map(withoutSecrets) });
      mustBegin = false;
      yield* Effect.forkIn(Effect.interruptible(keepAlive), job.scope);
    });
    const attach = Effect.fnUntraced(function* (id: string) {
      const media = yield* Effect.provideService(readSpooled(job.tenant, id), MediaSpool, spool);
      if (media) yield* responses.attach(job.id, id, media);
    });
    const catchUp = Effect.uninterruptible(Effect.gen(function* () {
      if (mustBegin) yield* begin;
      const [media, asked] = [due.media.splice(0), due.approvals.splice(0)];
      if (job.stored) yield* Effect.forEach(media, attach, { discard: true });
      if (asked.length > 0) yield* approvals.issue(asked, job.stored ? job.id : undefined);
    }));

    const finish = Effect.fnUntraced(function* (response: ResponseObject) {
      const conversation = conversationOf(job.request);
      const endedWell = response.status === "completed" || response.status === "incomplete";
      const kept = yield* responses.finish({
        response,
        output: journal.annotate(response.output),
        rounds: journal.rounds,
        appendTo: conversation !== undefined && endedWell
          ? { conversation, inherited: inherited.items.length }
          : undefined,
      });
      if (!kept) return yield* GIVEN_UP;
    });

    return {
      isBehind: () => mustBegin || due.media.length + due.approvals.length > 0,
      catchUp,
      commit: (response) => job.stored ? Effect.zipRight(catchUp, finish(response)) : catchUp,
    };
  });

/** Some input items list tools, and an MCP tool may come with its credentials. */
const withoutSecrets = (given: HistoryItem): HistoryItem => {
  const tools = asArray(given.item.tools).map(asObject);
  if (!tools.some(({ type }) => type === "mcp")) return given;
  const bare = tools.map(({ headers, authorization, server_url, ...tool }) => tool);
  return { ...given, item: { ...given.item, tools: bare } };
};
