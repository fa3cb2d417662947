import { Effect, Number, Scope, Stream } from "effect";
import type { GatewayError } from "../../../domain/errors.ts";
import { jsonLengthUpTo } from "../../../domain/json_pieces.ts";
import { sizeInMemory } from "../../../domain/json_text.ts";
import type { ImageFit } from "../../../domain/media/media.ts";
import { toUtf8InSlices } from "../../../domain/slices.ts";
import { headBytes, quote } from "../../../domain/text.ts";
import { isForUser, withoutUserBlocks } from "../../../domain/tools/audience.ts";
import type { Interpreted } from "../../../domain/tools/builtins/builtin.ts";
import { SHORT_TEXT, sizeInRequest } from "../../../domain/tools/replay_budget.ts";
import { sizeOfLink } from "../../../domain/tools/resource_links.ts";
import {
  type BytesBlock,
  decodeBlocks,
  type DecodedBlock,
} from "../../../domain/tools/decode_blocks.ts";
import type { ContentBlock } from "../../../domain/tools/result.ts";
import { CLIENT_TEXT_LIMIT } from "../../../domain/tools/client_view.ts";
import { mayCutText, modelText } from "../../../domain/tools/model_view.ts";
import {
  resultText,
  type SpooledBlock,
  type SpooledResult,
} from "../../../domain/tools/spooled_result.ts";
import { scopedReservation, SMALL_MESSAGE } from "../../../services/admission/in_flight.ts";
import { runCooperatively, yieldIfLarge } from "../../../services/fibers.ts";
import { ImageBudget } from "../../../services/media/images/image_budget.ts";
import { MediaSpool } from "../../../services/media/spool/media_spool.ts";
import { interpretResult } from "../../../services/tools/mod.ts";
import type { Budgeted, BudgetedEvent, ExecutedEvent, Returned } from "../../events.ts";
import { mapSlowEvents } from "../../fusion.ts";
import { type Job, type PreparedRequest, untilHalted } from "../../job.ts";
import { finalResult } from "../../persist/run_once.ts";
import { type Round, textBudgetOf } from "../../round.ts";
import { isImage, type ReadBlock, readDocuments } from "./documents.ts";
import { openableLinks } from "./links.ts";

const BASE64_GROWTH = 4 / 3;

/** A result is measured only far enough to tell that it is large. */
const MAX_MEASURED = 2 * 2 ** 20;

const NO_VISION: ImageFit = { _tag: "Omitted", reason: "this model cannot see images" };

/**
 * Fits the images of each result for the model, reads its other files, and moves its media to the
 * spool. A small result does not wait for a large one.
 *
 * @example
 * ```ts
 * const run = (round: Round, events: Stream.Stream<ExecutedEvent>) => budget(round)(events);
 * ```
 */
export const budget = (round: Round) =>
<E, R>(
  events: Stream.Stream<ExecutedEvent, E, R>,
): Stream.Stream<BudgetedEvent, E | GatewayError, R | ImageBudget | MediaSpool> =>
  events.pipe(mapSlowEvents({
    isSlow: (event: ExecutedEvent) => event._tag === "Returned",
    announces: (event) => event._tag === "CallReady",
    run: (event) => budgetResult(round, event),
  }));

const budgetResult = Effect.fnUntraced(function* (round: Round, event: Returned) {
  // Not in `execute`, so that what `afterExecute` removes reaches neither an item nor the store.
  const final = yield* event.approvalId === undefined
    ? round.job.callLog.afterCall(event)
    : finalResult(round.job, event);
  const interpreted = interpretResult(event.tool, final);
  const result = yield* untilHalted(round.job, spoolResult(round, event, interpreted));
  return { ...event, _tag: "Budgeted", result, found: interpreted.found } satisfies Budgeted;
});

/** Moves a result's media to the spool until the response ends, and fits its images. */
const spoolResult = Effect.fnUntraced(function* (
  round: Round,
  call: Returned,
  { result: whole, image }: Interpreted,
): Effect.fn.Return<SpooledResult, never, ImageBudget | MediaSpool> {
  const { job } = round;
  const result = withoutUserBlocks(whole);
  const pause = yieldIfLarge(jsonLengthUpTo(result, MAX_MEASURED));
  const plain = yield* Effect.map(pause, () => decodeBlocks(result));
  const decoded = yield* Effect.zipRight(pause, readDocuments(job, plain));
  const fits = yield* fitImages(job, decoded.filter(isImage));
  yield* warnOfOmitted(call.tool, [
    ...decoded,
    ...job.route.images.maxCount > 0 ? fits.values() : [],
  ]);
  // A later turn must show the model the same bytes, so the fitted copies are kept as well.
  let imagesLeft = job.route.images.maxCount;
  const spoolMedia = Effect.fnUntraced(function* (block: ReadBlock & BytesBlock) {
    const ref = yield* put(job, block.bytes, block.mimeType);
    const fit = fits.get(block);
    const media = {
      _tag: "Media",
      ref,
      fit,
      ..."view" in block && { view: block.view(ref) },
    } as const;
    if (fit?._tag !== "Fitted") return media;
    const images = yield* Effect.forEach(fit.images, (image) => {
      if (imagesLeft-- <= 0) return Effect.succeed(image);
      const bytes = Buffer.from(image.base64, "base64");
      const kept = bytes.equals(block.bytes)
        ? Effect.succeed(ref)
        : put(job, bytes, image.mimeType);
      return Effect.map(kept, ({ id }) => ({ ...image, id }));
    });
    return { ...media, fit: { ...fit, images } };
  });
  const blocks = yield* Effect.forEach(
    decoded,
    (block): Effect.Effect<SpooledBlock, never, MediaSpool> =>
      block._tag === "Bytes" ? spoolMedia(block) : Effect.succeed(block),
  );

  const openable = openableLinks(round, call, result);
  const spooled = {
    blocks,
    failure: result.failure,
    notice: result.notice,
    ...openable && { openable },
  };
  return {
    ...spooled,
    ...yield* spoolText(round, spooled),
    ...yield* spoolItemImage(job, image),
    ...result !== whole && { forUser: yield* spoolForUser(job, whole.blocks.filter(isForUser)) },
  };
});

/** Spools the user's part of a result as it is, and apart from any text that the model can read. */
const spoolForUser = Effect.fnUntraced(function* (
  job: Job,
  content: ReadonlyArray<ContentBlock>,
): Effect.fn.Return<SpooledResult, never, MediaSpool> {
  const blocks = yield* Effect.forEach(
    decodeBlocks({ blocks: content }),
    (block): Effect.Effect<SpooledBlock, never, MediaSpool> =>
      block._tag === "Bytes"
        ? Effect.map(put(job, block.bytes, block.mimeType), (ref) => ({ _tag: "Media", ref }))
        : Effect.succeed(block),
  );
  const text = resultText({ blocks });
  const { shortOutput, countOutput } = placeOutput(job, text);
  // The console reads a long text from the spool, so that the round's report stays small.
  const isLong = Buffer.byteLength(text) > SHORT_TEXT;
  const wholeText = isLong ? yield* putText(job, text) : undefined;
  yield* countOutput;
  return { blocks, wholeText, shortOutput };
});

/** Says whether an item must have this text in its short form. `countOutput` counts what it has. */
const placeOutput = (job: Job, text: string) => {
  const output = headBytes(text, CLIENT_TEXT_LIMIT);
  const shortOutput = Buffer.byteLength(text) > SHORT_TEXT &&
    !job.replayBudget.take("output", sizeInRequest(output));
  // Run this last, since the whole result is still counted while it waits for the spool.
  const countOutput = shortOutput ? Effect.void : countUntilEnd(job, sizeInMemory(output));
  return { shortOutput, countOutput };
};

/** Spools a result's text if any view will cut it, and says which views must be short. */
const spoolText = Effect.fnUntraced(function* (round: Round, result: SpooledResult) {
  const { job } = round;
  const text = resultText(result);
  const readable = modelText(result);
  yield* yieldIfLarge(text.length);
  const size = Buffer.byteLength(text);
  const readableSize = Buffer.byteLength(readable);
  const budget = textBudgetOf(round);
  const { shortOutput, countOutput } = placeOutput(job, text);
  const linksSize = Number.sumAll(result.openable?.links.map(sizeOfLink) ?? []);
  // A seal is compressed, so this is its size at worst.
  const sealSize = (Math.min(readableSize, budget.bytes) + linksSize) * BASE64_GROWTH;
  const shortSeal = readableSize > SHORT_TEXT && !job.stored &&
    !job.replayBudget.take("seal", sealSize);

  const isCut = shortOutput || shortSeal || size > CLIENT_TEXT_LIMIT ||
    mayCutText(result, text, budget) || mayCutText(result, readable, budget);
  if (!isCut) return yield* Effect.as(countOutput, {});
  // The model's view is then a copy. It is small, but one round may have thousands.
  yield* countUntilEnd(job, sizeInMemory(headBytes(readable, budget.bytes)), SHORT_TEXT);
  const wholeText = text === "" ? undefined : yield* putText(job, text);
  const readableText = readable === text ? wholeText : yield* putText(job, readable);
  yield* countOutput;
  return { wholeText, readableText, shortOutput, shortSeal };
});

/** Spools the image of a built-in tool's item, if the client has no room for it in the item. */
const spoolItemImage = Effect.fnUntraced(function* (job: Job, image: Interpreted["image"]) {
  if (image === undefined) return {};
  const { base64, mimeType } = image;
  return job.replayBudget.take("image", base64.length)
    ? yield* Effect.as(countUntilEnd(job, base64.length), {})
    : { linkedImage: yield* put(job, Buffer.from(base64, "base64"), mimeType) };
});

const put = ({ tenant, scope }: Job, bytes: Uint8Array, mimeType: string) =>
  Effect.flatMap(MediaSpool, (spool) => Scope.extend(spool.put(tenant, bytes, mimeType), scope));

const putText = (job: Job, text: string) =>
  Effect.flatMap(
    runCooperatively(() => toUtf8InSlices(text)),
    (bytes) => put(job, bytes, "text/plain"),
  );

/** Counts in `limits.inFlight` what the response keeps of a result. */
const countUntilEnd = ({ scope }: Job, size: number, freeUpTo = SMALL_MESSAGE) =>
  size > freeUpTo
    ? Effect.map(Scope.extend(scopedReservation, scope), ({ forceReserve }) => forceReserve(size))
    : Effect.void;

const fitImages = Effect.fnUntraced(
  function* ({ route }: PreparedRequest, images: ReadonlyArray<BytesBlock>) {
    if (route.images.maxCount === 0) return new Map(images.map((image) => [image, NO_VISION]));
    const budget = yield* ImageBudget;
    const fits = yield* budget.fit(images.map(({ bytes }) => bytes), route.images);
    return new Map(images.map((image, i) => [image, fits[i]]));
  },
);

const warnOfOmitted = (
  { label, app }: Returned["tool"],
  blocks: Array<DecodedBlock | ImageFit | undefined>,
) => {
  const source = `${app ? "A tool of" : "MCP server"} ${quote(label)}`;
  const omitted = blocks.filter((block) => block?._tag === "Omitted");
  return omitted[0] === undefined ? Effect.void : Effect.logWarning(
    `${source} returned ${omitted.length} block(s) that the model cannot be ` +
      `shown. The first: ${omitted[0].reason}.`,
  );
};
