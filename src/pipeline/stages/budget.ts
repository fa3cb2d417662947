import { Effect, Scope, Stream } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import { sizeInMemory } from "../../domain/json_text.ts";
import { withoutBase64 } from "../../domain/media/base64.ts";
import type { ImageFit } from "../../domain/media/media.ts";
import { quote } from "../../domain/text.ts";
import {
  type BytesBlock,
  decodeBlocks,
  type DecodedBlock,
  type ToolResult,
} from "../../domain/tools/result.ts";
import {
  CLIENT_TEXT_LIMIT,
  mayCutText,
  resultText,
  type SpooledBlock,
  type SpooledResult,
} from "../../domain/tools/views.ts";
import { scopedReservation, SMALL_MESSAGE } from "../../services/admission/in_flight.ts";
import { ImageBudget } from "../../services/media/images/image_budget.ts";
import { MediaSpool } from "../../services/media/spool/media_spool.ts";
import { interpretResult } from "../../services/tools/mod.ts";
import type { Budgeted, BudgetedEvent, ExecutedEvent, Returned } from "../events.ts";
import { mapSlowEvents } from "../fusion.ts";
import { type PreparedRequest, untilHalted } from "../job.ts";
import { finalResult } from "../persist/run_once.ts";
import { type Round, textBudgetOf } from "../round.ts";

const NO_VISION: ImageFit = { _tag: "Omitted", reason: "this model cannot see images" };

/**
 * Fits the images of each result for the model, and moves its media to the spool. A small result
 * does not wait for a large one.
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
  const { result, found } = interpretResult(event.tool, yield* finalResult(round.job, event));
  const spooled = yield* untilHalted(round.job, spoolResult(round, event.tool.label, result));
  return { ...event, _tag: "Budgeted", result: spooled, found } satisfies Budgeted;
});

/** Moves a result's media to the spool until the response ends, and fits its images. */
const spoolResult = Effect.fnUntraced(function* (
  round: Round,
  label: string,
  result: ToolResult,
): Effect.fn.Return<SpooledResult, never, ImageBudget | MediaSpool | Scope.Scope> {
  const { job } = round;
  const spool = yield* MediaSpool;
  const put = (bytes: Uint8Array, mimeType: string) =>
    Scope.extend(spool.put(job.tenant, bytes, mimeType), job.scope);

  // The result is already in memory, so it cannot be refused. Counting it holds back other work.
  (yield* scopedReservation).forceReserve(sizeOfMedia(result));
  const decoded = decodeBlocks(result);
  const images = decoded.filter((block): block is BytesBlock =>
    block._tag === "Bytes" && block.image
  );
  const fits = yield* fitImages(job, images);
  yield* warnOfOmitted(label, [...decoded, ...job.route.images.maxCount > 0 ? fits.values() : []]);
  // A later turn must show the model the same bytes, so the fitted copies are kept as well.
  let imagesLeft = job.route.images.maxCount;
  const spoolMedia = Effect.fnUntraced(function* (block: BytesBlock) {
    const ref = yield* put(block.bytes, block.mimeType);
    const fit = fits.get(block);
    if (fit?._tag !== "Fitted") return { _tag: "Media", ref, fit } as const;
    const images = yield* Effect.forEach(fit.images, (image) => {
      if (imagesLeft-- <= 0) return Effect.succeed(image);
      const bytes = Buffer.from(image.base64, "base64");
      const kept = bytes.equals(block.bytes) ? Effect.succeed(ref) : put(bytes, image.mimeType);
      return Effect.map(kept, ({ id }) => ({ ...image, id }));
    });
    return { _tag: "Media", ref, fit: { ...fit, images } } as const;
  });
  const blocks = yield* Effect.forEach(
    decoded,
    (block): Effect.Effect<SpooledBlock> =>
      block._tag === "Bytes" ? spoolMedia(block) : Effect.succeed(block),
  );

  const spooled = { blocks, failure: result.failure, notice: result.notice };
  const text = resultText(spooled);
  const size = Buffer.byteLength(text);
  // The model's and the client's views are slices of this text, and keep all of it in memory.
  if (size > SMALL_MESSAGE) {
    (yield* Scope.extend(scopedReservation, job.scope)).forceReserve(sizeInMemory(text));
  }
  if (size <= CLIENT_TEXT_LIMIT && !mayCutText(spooled, text, textBudgetOf(round))) {
    return spooled;
  }
  const wholeText = yield* put(Buffer.from(text), "text/plain");
  const readable = withoutBase64(text);
  const readableText = readable === text
    ? wholeText
    : yield* put(Buffer.from(readable), "text/plain");
  return { ...spooled, wholeText, readableText };
}, Effect.scoped);

const sizeOfMedia = ({ blocks }: ToolResult) =>
  blocks.reduce((size, block) => size + (block._tag === "Blob" ? block.base64.length : 0), 0);

const fitImages = Effect.fnUntraced(
  function* ({ route }: PreparedRequest, images: ReadonlyArray<BytesBlock>) {
    if (route.images.maxCount === 0) return new Map(images.map((image) => [image, NO_VISION]));
    const budget = yield* ImageBudget;
    const fits = yield* budget.fit(images.map(({ bytes }) => bytes), route.images);
    return new Map(images.map((image, i) => [image, fits[i]]));
  },
);

const warnOfOmitted = (label: string, blocks: Array<DecodedBlock | ImageFit | undefined>) => {
  const omitted = blocks.filter((block) => block?._tag === "Omitted");
  return omitted[0] === undefined ? Effect.void : Effect.logWarning(
    `MCP server ${quote(label)} returned ${omitted.length} block(s) that the model cannot be ` +
      `shown. The first: ${omitted[0].reason}.`,
  );
};
