import { Effect, Scope } from "effect";
import type { ToolResult } from "../../domain/mcp/result.ts";
import type { ImageFit } from "../../domain/media.ts";
import { quote } from "../../domain/text.ts";
import { CLIENT_TEXT_LIMIT } from "../../domain/views/client_view.ts";
import {
  resultText,
  type StoredBlock,
  type StoredResult,
} from "../../domain/views/stored_result.ts";
import { ImageBudget } from "../../services/images/image_budget.ts";
import { MediaSpool } from "../../services/spool/media_spool.ts";
import type { Job } from "../job.ts";
import { type Bytes, decodeBlocks } from "./blocks.ts";

const NO_VISION: ImageFit = { _tag: "Omitted", reason: "this model cannot see images" };

/** Spools a result's media, held until the response ends, and fits its images. */
export const storeResult = (
  job: Job,
  label: string,
  result: ToolResult,
): Effect.Effect<StoredResult, never, ImageBudget | MediaSpool> =>
  Effect.gen(function* () {
    const spool = yield* MediaSpool;
    const put = (bytes: Uint8Array, mimeType: string) =>
      Scope.extend(spool.put(job.tenant, bytes, mimeType), job.scope);

    const decoded = decodeBlocks(result);
    const images = decoded.filter((block): block is Bytes => block._tag === "Bytes" && block.image);
    const fits = yield* fitImages(job, label, images);
    const blocks = yield* Effect.forEach(decoded, (block): Effect.Effect<StoredBlock> =>
      block._tag !== "Bytes" ? Effect.succeed(block) : Effect.map(
        put(block.bytes, block.mimeType),
        (ref) => ({ _tag: "Media", ref, fit: fits.get(block) }),
      ));

    const stored = { blocks, failure: result.failure, notice: result.notice };
    const text = resultText(stored);
    if (Buffer.byteLength(text) <= CLIENT_TEXT_LIMIT) {
      return stored;
    }
    return { ...stored, wholeText: yield* put(Buffer.from(text), "text/plain") };
  });

const fitImages = Effect.fnUntraced(function* (
  { route }: Job,
  label: string,
  images: ReadonlyArray<Bytes>,
) {
  if (!route.vision) return new Map(images.map((image) => [image, NO_VISION]));
  const budget = yield* ImageBudget;
  const fits = yield* budget.fit(images.map(({ bytes }) => bytes), route.images);
  const refused = fits.filter((fit) => fit._tag === "Omitted");
  if (refused[0]) {
    yield* Effect.logWarning(
      `MCP server ${quote(label)} returned ${refused.length} image(s) that the model cannot be ` +
        `shown. The first: ${refused[0].reason}.`,
    );
  }
  return new Map(images.map((image, i) => [image, fits[i]]));
});
