import { Chunk, Effect, Option, Stream } from "effect";

import { asString, type JsonObject } from "../../domain/json.ts";
import { readText } from "../../domain/mcp/reader.ts";
import { reportedFailure, textResult, type ToolResult } from "../../domain/mcp/result.ts";
import { quote } from "../../domain/text.ts";
import { MediaSpool } from "../../services/spool/media_spool.ts";
import type { Job } from "../job.ts";

/** The gateway's own tool, which reads on in a result that was cut. */
export const readToolOutput = (
  job: Job,
  args: JsonObject,
): Effect.Effect<ToolResult, never, MediaSpool> =>
  Effect.gen(function* () {
    const id = asString(args.id).trim();
    const text = job.replayedTexts.get(id) ?? (yield* spooledText(job.tenant, id));
    return text === undefined
      ? reportedFailure(`There is no text with the id ${quote(id)}. It may have expired.`)
      : textResult(readText(text, args, job.textBudget));
  });

const spooledText = Effect.fnUntraced(
  function* (tenant: string, id: string) {
    const found = yield* Effect.flatMap(MediaSpool, (spool) => spool.get(tenant, id));
    if (Option.isNone(found) || !found.value.ref.mimeType.startsWith("text/")) return undefined;
    return Buffer.concat(Chunk.toReadonlyArray(yield* Stream.runCollect(found.value.bytes)))
      .toString();
  },
  Effect.scoped,
  Effect.catchTag(
    "MediaReadError",
    (error) =>
      Effect.as(Effect.logWarning("A spooled text could not be read.", error.cause), undefined),
  ),
);
