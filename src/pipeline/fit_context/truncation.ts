// A server that truncates a prompt shows it only in the usage at the end of its answer. So where
// that may happen, the answer is read to its end before any of it is shown or any call runs.
import { Chunk, Effect, ExecutionStrategy, Exit, Scope, Stream } from "effect";
import { pinnedEntries, splitIntoBlocks } from "../../domain/conversation/blocks.ts";
import { awaitsClient, type Entry, textPart } from "../../domain/conversation/context.ts";
import { withShortestDocuments } from "../../domain/conversation/documents.ts";
import type { PromptSize } from "../../domain/conversation/tokens.ts";
import type { GatewayError, UpstreamError } from "../../domain/errors.ts";
import type { Usage } from "../../domain/responses/usage.ts";
import type { ImageBudget } from "../../services/media/images/image_budget.ts";
import { Upstream } from "../../services/upstream/upstream.ts";
import { callModel, type UpstreamBody } from "../loop/call_model.ts";
import { modelRequestOf, type Round } from "../round.ts";
import { parse } from "../stages/parse.ts";
import { runOwnCall } from "./own_call.ts";
import { MIN_OUTPUT, promptSize } from "./window.ts";

/** About 16,000 tokens as events. A longer answer is let through, to bound the memory. */
const MAX_HELD_BYTES = 4 * 2 ** 20;

/** The overflow that a call's usage shows, though its server reported none. */
export const findTruncation = Effect.fnUntraced(function* (
  round: Round,
  prompt: PromptSize,
  usage: Usage,
): Effect.fn.Return<UpstreamError | undefined, never, Upstream | ImageBudget> {
  const { findTruncation } = yield* Upstream;
  if (findTruncation === undefined) return undefined;
  const services = yield* Effect.context<Upstream | ImageBudget>();
  // One more call could set one of the server's own tools going.
  const again = round.tools.hosted.length > 0
    ? undefined
    : Effect.provide(Effect.suspend(() => recount(round)), services);
  return yield* findTruncation(round.job, prompt, usage.input, again);
});

const PADDING: Entry = {
  _tag: "Message",
  role: "user",
  parts: [textPart("This line only makes the oldest message longer.")],
};

/** The tokens that the server counts in a round's prompt, with more words in its oldest message. */
const recount = (round: Round) => {
  const request = modelRequestOf(round);
  const oldest = request.context.findIndex((entry) =>
    entry._tag !== "Message" || entry.role !== "system"
  );
  const context = request.context.toSpliced(oldest, 0, PADDING);
  const call = callModel(round.job, { ...request, context, maxOutputTokens: MIN_OUTPUT }, false);
  return runOwnCall(round, call, promptSize(request).estimate).pipe(
    Effect.map((events) => events.find((event) => event._tag === "End")?.usage?.input),
    Effect.orElseSucceed(() => undefined),
  );
};

/** Gives the same body, or fails with an overflow if it proves to answer a truncated prompt. */
export const unlessTruncated = Effect.fnUntraced(function* (
  round: Round,
  prompt: PromptSize,
  body: UpstreamBody,
): Effect.fn.Return<UpstreamBody, GatewayError, Upstream | ImageBudget> {
  const { job } = round;
  const { mayTruncate } = yield* Upstream;
  const isStreamed = Boolean(job.request.stream) || Boolean(job.request.background);
  if (!mayTruncate || !(yield* mayTruncate(job, prompt, isStreamed))) return body;

  const scope = yield* Scope.fork(job.scope, ExecutionStrategy.sequential);
  const close = Scope.close(scope, Exit.void);
  const { usage, ranHostedTool, whole } = yield* Scope.extend(readAhead(round, body), scope);
  // Asking again would have the server run its tool a second time.
  const truncation = usage && !ranHostedTool && (yield* findTruncation(round, prompt, usage));
  if (!truncation || !isWorthActingOn(round, truncation)) return Stream.ensuring(whole, close);
  // The answer is thrown away, so the observer never sees what it cost.
  job.usage.addModelCall(job.route, usage, usage);
  return yield* Effect.zipRight(close, truncation);
});

/** Reads a body as far as its usage. `whole` gives the body again from its start. */
const readAhead = Effect.fnUntraced(function* (round: Round, body: UpstreamBody) {
  const held: Array<Uint8Array> = [];
  let size = 0;
  const unread = Stream.repeatEffectChunkOption(yield* Stream.toPull(body));
  let rest = unread;
  const events = yield* unread.pipe(
    Stream.chunks,
    Stream.takeUntil((chunk) => {
      for (const bytes of chunk) {
        held.push(bytes);
        size += bytes.length;
      }
      return size > MAX_HELD_BYTES;
    }),
    Stream.flattenChunks,
    Stream.tapError((error) => Effect.sync(() => rest = Stream.fail(error))),
    // With a copy of the count, since the same output is parsed again. The usage comes after a stop.
    parse({ ...round, job: { ...round.job, stop: [], written: { ...round.job.written } } }),
    Stream.filter((event) => event._tag === "Open" || event._tag === "End"),
    Stream.runCollect,
    Effect.map(Chunk.toReadonlyArray),
  );
  return {
    usage: events.find((event) => event._tag === "End")?.usage,
    ranHostedTool: events.some((event) =>
      event._tag === "Open" && event.item._tag === "Opaque" && !awaitsClient(event.item)
    ),
    whole: Stream.concat(Stream.fromChunk(Chunk.unsafeFromArray(held)), rest),
  };
});

/** A window that is only inferred from a count is reason to cut a prompt, but not to fail one. */
const isWorthActingOn = (round: Round, { overflow }: UpstreamError): boolean => {
  if (!overflow?.isGuess) return true;
  const context = withShortestDocuments(pinnedEntries(splitIntoBlocks(round.state.context)));
  return promptSize({ ...modelRequestOf(round), context }).estimate < (overflow.window ?? Infinity);
};
