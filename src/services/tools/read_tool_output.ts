import { Effect } from "effect";
import type { StoreError } from "../../domain/errors.ts";
import { asString, type JsonObject } from "../../domain/json.ts";
import { quote } from "../../domain/text.ts";
import { readLongText } from "../../domain/tools/long_text.ts";
import { reportedFailure, textResult, type ToolResult } from "../../domain/tools/result.ts";
import type { Job } from "../../pipeline/job.ts";
import { readMedia } from "../media/read.ts";
import type { MediaSpool } from "../media/spool/media_spool.ts";
import type { Store } from "../store/store.ts";

/** The gateway's own tool, which reads on in a result that was cut. */
export const readToolOutput = Effect.fnUntraced(function* (
  job: Job,
  args: JsonObject,
): Effect.fn.Return<ToolResult, StoreError, MediaSpool | Store> {
  const id = asString(args.id).trim();
  const text = job.truncatedTexts.get(id) ?? (yield* keptText(job.tenant, id));
  return text === undefined
    ? reportedFailure(`There is no text with the id ${quote(id)}. It may have expired.`)
    : textResult(readLongText(text, args, job.textBudget));
});

const keptText = Effect.fnUntraced(function* (tenant: string, id: string) {
  const media = (yield* readMedia(tenant, [id])).get(id);
  return media?.mimeType.startsWith("text/") ? Buffer.from(media.bytes).toString() : undefined;
});
